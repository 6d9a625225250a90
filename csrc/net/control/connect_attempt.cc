#include "net/control/connect_attempt.h"

#include "base/text.h"
#include "net/control/forwarder.h"

namespace mycoll {
namespace {

// How long one address is tried before the next is started beside it.
constexpr std::chrono::milliseconds kHeadStart(250);

// How often to try an address that accepts the connection but does not finish the handshake. A rank
// that is flooded with unauthenticated connections may drop ours along with them.
constexpr int kAttempts = 4;

}  // namespace

std::string Route::text() const {
  std::string text = address.text();
  for (const Hop& hop : hops) text += " through " + hop.address.ip();
  return text;
}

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
  for (const Try& one : tries_) append_item(text, one.target.route.text() + ": no answer", "; ");
  return text;
}

void ConnectAttempt::start_next(const Epoll& epoll) {
  const Target target = untried_.front();
  untried_.pop_front();
  try {
    Socket socket = Socket::connect(target.route.address_after(0), target.route.source);
    epoll.watch(socket, Epoll::kOnChange);
    tries_.push_back({target, greet(std::move(socket), target.route, 0)});
    next_start_ = Clock::now() + kHeadStart;
  } catch (const Error& error) {
    append_item(failures_, concat(target.route.text(), ": ", error.what()), "; ");
  }
}

HandshakeClient ConnectAttempt::greet(Socket socket, const Route& route, size_t hops_passed) const {
  if (hops_passed == route.hops.size())
    return {std::move(socket), credentials_, id_, hops_passed > 0};
  const Route::Hop& hop = route.hops[hops_passed];
  return {std::move(socket), hop.credentials, {hop.rank, Topic::kForwarding}, hops_passed > 0};
}

bool ConnectAttempt::pass_hops(Try& one) const {
  const Route& route = one.target.route;
  while (one.hops_passed < route.hops.size()) {
    if (!one.awaits_verdict_of_hop) {
      if (!one.client.has_reply()) return false;
      one.client.prove_itself();
      one.awaits_verdict_of_hop = true;
    }
    if (!one.client.is_kept().has_value()) return false;
    one.awaits_verdict_of_hop = false;
    const size_t passed = ++one.hops_passed;
    ControlSocket& control = one.client.control();
    control.send(Forwarder::request(route.address_after(passed), passed < route.hops.size()));
    one.client = greet(control.release(), route, passed);
  }
  return true;
}

void ConnectAttempt::read_replies(const Epoll& epoll) {
  for (auto next = tries_.begin(); next != tries_.end();) {
    const auto one = next++;
    try {
      if (!epoll.is_ready(one->client.control().socket())) continue;
      if (!pass_hops(*one) || !one->client.has_reply()) continue;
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
    append_item(failures_, concat(target.route.text(), ": ", error.what()), "; ");
  }
  tries_.erase(failed);
}

}  // namespace mycoll
