#include "net/control/connection_manager.h"

#include <algorithm>
#include <functional>

#include "base/text.h"

namespace mycoll {

Switchboard::Switchboard(const Credentials& credentials, const std::vector<Interface>& interfaces,
                         Epoll& epoll, Log log)
    : credentials_(credentials), epoll_(epoll), log_(log) {
  std::string failures;
  for (const Interface& interface : interfaces) {
    try {
      Socket listener = Socket::listen(interface.address);
      epoll.watch(listener, Epoll::kOnChange);
      log.info("rank ", credentials.rank, " listens on ", interface.name, ", ",
               listener.own_address().text());
      listeners_.push_back(std::move(listener));
    } catch (const Error& error) {
      append_item(failures, concat(interface.name, ": ", error.what()), "; ");
    }
  }
  if (listeners_.empty()) throw Error(concat("cannot listen on any interface (", failures, ')'));
}

std::vector<Address> Switchboard::addresses() const {
  std::vector<Address> all;
  all.reserve(listeners_.size());
  for (const Socket& listener : listeners_) all.push_back(listener.own_address());
  return all;
}

void Switchboard::call(const Purpose& purpose, std::vector<Address> addresses) {
  if (connected_.contains(purpose) || !called_.insert(purpose).second) return;
  // If the peer has ended, a refusal from an address that is known to work settles the matter.
  const auto works = [&](const Address& address) { return working_ips_.contains(address.ip()); };
  if (std::ranges::any_of(addresses, works)) std::erase_if(addresses, std::not_fn(works));
  dialling_.try_emplace(purpose, credentials_, purpose, addresses);
}

std::vector<Switchboard::Result> Switchboard::serve() {
  std::vector<Result> results;
  const Clock::time_point now = Clock::now();
  answering_.remove_if([&](Incoming& incoming) {
    const bool has_news = epoll_.has_news(incoming.answerer.line().socket());
    return (has_news && answer(incoming, results)) || now > incoming.deadline;
  });
  accept_callers(results);
  for (auto entry = dialling_.begin(); entry != dialling_.end();) {
    entry = dial(entry->first, entry->second, results) ? dialling_.erase(entry) : std::next(entry);
  }
  return results;
}

std::string Switchboard::account_of(int peer) const {
  const auto first = dialling_.lower_bound({peer});
  return first != dialling_.end() && first->first.peer == peer ? first->second.account() : "";
}

void Switchboard::accept_callers(std::vector<Result>& results) {
  const auto is_silent = [](const Incoming& one) { return !one.answerer.was_greeted(); };
  const bool was_starved = std::exchange(is_starved_, false);
  for (const Socket& listener : listeners_) {
    if (!was_starved && !epoll_.has_news(listener)) continue;
    try {
      while (std::optional<Socket> socket = listener.accept()) {
        epoll_.watch(*socket, Epoll::kOnChange);
        std::string origin = socket->peer_text();
        Incoming incoming{Answerer(std::move(*socket), credentials_), std::move(origin),
                          Clock::now() + kTimeToProve};
        if (!answer(incoming, results)) answering_.push_back(std::move(incoming));
        if (std::cmp_greater(std::ranges::count_if(answering_, is_silent), kMaxUnproved)) {
          answering_.erase(std::ranges::find_if(answering_, is_silent));
        }
      }
    } catch (const Error& error) {
      log_.warn(error.what(), "rank ", credentials_.rank, " cannot accept a connection");
      is_starved_ = true;
    }
  }
}

bool Switchboard::answer(Incoming& incoming, std::vector<Result>& results) {
  try {
    const std::optional<Purpose> purpose = incoming.answerer.advance();
    if (!purpose) return false;
    // When two calls have both got through, both sides keep the lower rank's.
    const auto own = dialling_.find(*purpose);
    const bool has_crossed = own != dialling_.end() && own->second.is_answered();
    const bool keeps =
        !connected_.contains(*purpose) && !(has_crossed && credentials_.rank < purpose->peer);
    incoming.answerer.give_verdict(keeps);
    if (keeps) {
      dialling_.erase(*purpose);
      hand_over(*purpose, incoming.answerer.line().release(), results);
    }
  } catch (const Error& error) {
    if (!incoming.answerer.was_greeted()) {
      log_.info("rank ", credentials_.rank, " dropped a connection from ", incoming.origin, ": ",
                error.what());
    }
  }
  return true;
}

bool Switchboard::dial(const Purpose& purpose, Dialling& dialling, std::vector<Result>& results) {
  const Dialling::Outcome outcome = dialling.advance(epoll_);
  if (outcome == Dialling::Outcome::kConnected) {
    working_ips_.insert(dialling.address().ip());
    hand_over(purpose, dialling.release(), results);
  } else if (outcome == Dialling::Outcome::kFailed) {
    results.push_back({purpose, {}, dialling.account()});
  }
  return outcome != Dialling::Outcome::kPending;
}

void Switchboard::hand_over(const Purpose& purpose, Socket socket, std::vector<Result>& results) {
  epoll_.forget(socket);
  connected_.insert(purpose);
  results.push_back({purpose, std::move(socket), ""});
}

}  // namespace mycoll
