#include "net/control/connection_manager.h"

#include <algorithm>
#include <functional>

#include "base/text.h"

namespace mycoll {

ConnectionManager::ConnectionManager(const Credentials& credentials,
                                     const std::vector<Interface>& interfaces, Epoll& epoll,
                                     Log log)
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

std::vector<Address> ConnectionManager::addresses() const {
  std::vector<Address> all;
  all.reserve(listeners_.size());
  for (const Socket& listener : listeners_) all.push_back(listener.own_address());
  return all;
}

void ConnectionManager::connect(const ConnectionId& id, std::vector<Address> addresses) {
  if (connected_.contains(id) || !attempted_.insert(id).second) return;
  // Try only IP addresses that have worked before, if there are any. If the peer has ended, the
  // attempt is then refused at once, and does not hang on addresses that drop packets.
  const auto works = [&](const Address& address) { return working_ips_.contains(address.ip()); };
  if (std::ranges::any_of(addresses, works)) std::erase_if(addresses, std::not_fn(works));
  attempts_.try_emplace(id, credentials_, id, addresses);
}

std::vector<ConnectionManager::Result> ConnectionManager::serve() {
  std::vector<Result> results;
  const Clock::time_point now = Clock::now();
  handshaking_.remove_if([&](Incoming& incoming) {
    const bool is_ready = epoll_.is_ready(incoming.server.control().socket());
    return (is_ready && advance_incoming(incoming, results)) || now > incoming.deadline;
  });
  accept_incoming(results);
  for (auto entry = attempts_.begin(); entry != attempts_.end();) {
    entry = advance_attempt(entry->first, entry->second, results) ? attempts_.erase(entry)
                                                                  : std::next(entry);
  }
  return results;
}

std::string ConnectionManager::describe_attempts(int peer) const {
  const auto first = attempts_.lower_bound({peer});
  return first != attempts_.end() && first->first.peer == peer ? first->second.describe() : "";
}

void ConnectionManager::accept_incoming(std::vector<Result>& results) {
  const auto is_silent = [](const Incoming& one) { return !one.server.has_valid_hello(); };
  const bool lacked_descriptors = std::exchange(lacks_descriptors_, false);
  for (const Socket& listener : listeners_) {
    if (!lacked_descriptors && !epoll_.is_ready(listener)) continue;
    try {
      while (std::optional<Socket> socket = listener.accept()) {
        epoll_.watch(*socket, Epoll::kOnChange);
        std::string origin = socket->peer_text();
        Incoming incoming{HandshakeServer(std::move(*socket), credentials_), std::move(origin),
                          Clock::now() + kHandshakeTimeout};
        if (!advance_incoming(incoming, results)) handshaking_.push_back(std::move(incoming));
        if (std::cmp_greater(std::ranges::count_if(handshaking_, is_silent), kMaxUnauthenticated)) {
          handshaking_.erase(std::ranges::find_if(handshaking_, is_silent));
        }
      }
    } catch (const Error& error) {
      log_.warn(error.what(), "rank ", credentials_.rank, " cannot accept a connection");
      lacks_descriptors_ = true;
    }
  }
}

bool ConnectionManager::advance_incoming(Incoming& incoming, std::vector<Result>& results) {
  try {
    const std::optional<ConnectionId> id = incoming.server.advance();
    if (!id) return false;
    // If both ranks have connected to each other at once, both keep the lower rank's connection.
    const auto own = attempts_.find(*id);
    const bool has_crossed = own != attempts_.end() && own->second.is_replied_to();
    const bool keeps = !connected_.contains(*id) && !(has_crossed && credentials_.rank < id->peer);
    incoming.server.send_verdict(keeps);
    if (keeps) {
      attempts_.erase(*id);
      hand_over(*id, incoming.server.control().release(), results);
    }
  } catch (const Error& error) {
    if (!incoming.server.has_valid_hello()) {
      log_.info("rank ", credentials_.rank, " dropped a connection from ", incoming.origin, ": ",
                error.what());
    }
  }
  return true;
}

bool ConnectionManager::advance_attempt(const ConnectionId& id, ConnectAttempt& attempt,
                                        std::vector<Result>& results) {
  const ConnectAttempt::Outcome outcome = attempt.advance(epoll_);
  if (outcome == ConnectAttempt::Outcome::kConnected) {
    working_ips_.insert(attempt.address().ip());
    hand_over(id, attempt.release(), results);
  } else if (outcome == ConnectAttempt::Outcome::kFailed) {
    results.push_back({id, {}, attempt.describe()});
  }
  return outcome != ConnectAttempt::Outcome::kPending;
}

void ConnectionManager::hand_over(const ConnectionId& id, Socket socket,
                                  std::vector<Result>& results) {
  epoll_.forget(socket);
  connected_.insert(id);
  results.push_back({id, std::move(socket), ""});
}

}  // namespace mycoll
