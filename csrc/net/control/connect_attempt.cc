#include "net/control/connect_attempt.h"

#include "base/text.h"

namespace mycoll {
namespace {

// How long one address is tried before the next is started beside it.
constexpr std::chrono::milliseconds kHeadStart(250);

// How often to try an address that accepts the connection but does not finish the handshake. A rank
// that is flooded with unauthenticated connections may drop ours along with them.
constexpr int kAttempts = 4;

}  // namespace

ConnectAttempt::ConnectAttempt(const Credentials& credentials, const ConnectionId& id,
                               const std::vector<Route>& routes)
    : credentials_(credentials), id_(id) {
  for (const Route& route : routes) untried_.push_back({route, kAttempts});
}

ConnectAttempt::Outcome ConnectAttempt::advance(const Epoll& epoll) {
  if (!has_winner_) read_replies(epoll);
  if (has_winner_) {
    try {
      const std::optional<bool> is_kept = tries_.front().client.is_kept();
      if (!is_kept) return Outcome::kPending;
      return *is_kept ? Outcome::kConnected : Outcome::kCrossed;
    } catch (const Error& error) {
      give_up_on(tries_.begin(), error);
      has_winner_ = false;
    }
  }
  while (!untried_.empty() && (tries_.empty() || Clock::now() >= next_start_)) start_next(epoll);
  return tries_.empty() ? Outcome::kFailed : Outcome::kPending;
}

std::string ConnectAttempt::describe() const {
  std::string text = failures_;
  for (const Try& one : tries_)
    append_item(text, one.target.route.address.text() + ": no answer", "; ");
  return text;
}

void ConnectAttempt::start_next(const Epoll& epoll) {
  const Target target = untried_.front();
  untried_.pop_front();
  try {
    Socket socket = Socket::connect(target.route.address, target.route.source);
    epoll.watch(socket, Epoll::kOnChange);
    tries_.push_back({target, HandshakeClient(std::move(socket), credentials_, id_)});
    next_start_ = Clock::now() + kHeadStart;
  } catch (const Error& error) {
    append_item(failures_, concat(target.route.address.text(), ": ", error.what()), "; ");
  }
}

void ConnectAttempt::read_replies(const Epoll& epoll) {
  for (auto next = tries_.begin(); next != tries_.end();) {
    const auto one = next++;
    try {
      if (!epoll.is_ready(one->client.control().socket()) || !one->client.has_reply()) continue;
      one->client.prove_itself();
      tries_.remove_if([&](const Try& other) { return &other != &*one; });
      has_winner_ = true;
      return;
    } catch (const Error& error) {
      give_up_on(one, error);
    }
  }
}

void ConnectAttempt::give_up_on(std::list<Try>::iterator failed, const Error& error) {
  Target target = failed->target;
  // If our messages went out, the TCP connection was established, so the address is worth a retry.
  const bool was_established = failed->client.control().has_sent_all();
  if (was_established && --target.attempts_left > 0) {
    untried_.push_back(target);
  } else {
    append_item(failures_, concat(target.route.address.text(), ": ", error.what()), "; ");
  }
  tries_.erase(failed);
}

}  // namespace mycoll
