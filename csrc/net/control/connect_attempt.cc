#include "net/control/connect_attempt.h"

#include "base/text.h"
#include "net/control/forwarder.h"

namespace mycoll {
namespace {

// How long one address is tried before the next is started beside it.
constexpr std::chrono::milliseconds kHeadStart(250);

// How often to try an address that accepts the connection but does not finish the handshake. A rank
// that is flooded with unauthenticated connections may drop ours along with them.
constexpr int kMostRejections = 4;

// How often an attempt that is not patient tries an address that does not answer. Each try takes
// about 3 s. A new one notices sooner than TCP's own backoff that the address has come back.
constexpr int kMostSilences = 40;

}  // namespace

std::string Route::text() const {
  std::string text = address.text();
  for (const Hop& hop : hops) text += " through " + hop.address.ip();
  return text;
}

ConnectAttempt::ConnectAttempt(const Credentials& credentials, const ConnectionId& id,
                               const std::vector<Route>& routes, bool is_patient)
    : credentials_(credentials), id_(id), is_patient_(is_patient) {
  for (const Route& route : routes) untried_.push_back({route});
}

ConnectAttempt::Outcome ConnectAttempt::advance(const Epoll& epoll) {
  drop_silent_tries();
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
  const auto is_due = [&] {
    const Clock::time_point now = Clock::now();
    return now >= untried_.front().not_before && (tries_.empty() || now >= next_start_);
  };
  while (!untried_.empty() && is_due()) start_next(epoll);
  return has_peer_ended_ || (tries_.empty() && untried_.empty()) ? Outcome::kFailed
                                                                 : Outcome::kPending;
}

Socket ConnectAttempt::release() {
  Socket socket = tries_.front().client.control().release();
  socket.reset_on_close(false);
  return socket;
}

std::string ConnectAttempt::describe() const {
  std::map<std::string, std::string> results = failures_;
  for (const Try& one : tries_) results.emplace(one.target.route.text(), "no answer");
  std::string text;
  for (const auto& [route, result] : results) append_item(text, concat(route, ": ", result), "; ");
  return text;
}

void ConnectAttempt::start_next(const Epoll& epoll) {
  const Target target = untried_.front();
  untried_.pop_front();
  try {
    Socket socket = Socket::connect(target.route.address_after(0), target.route.source);
    // If the peer has kept a try that we drop, that must not look like our exit.
    socket.reset_on_close(true);
    epoll.watch(socket, Epoll::kOnChange);
    tries_.push_back({target, greet(std::move(socket), target.route, 0)});
    next_start_ = Clock::now() + kHeadStart;
  } catch (const Error& error) {
    failures_[target.route.text()] = error.what();
    if (is_patient_ && dynamic_cast<const LinkError*>(&error) != nullptr) retry_later(target);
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

void ConnectAttempt::drop_silent_tries() {
  tries_.remove_if([&](Try& one) {
    if (!one.client.control().socket().is_silent()) return false;
    failures_[one.target.route.text()] = "no answer";
    if (++one.target.silences < kMostSilences || is_patient_) untried_.push_back(one.target);
    has_winner_ = false;
    return true;
  });
}

void ConnectAttempt::give_up_on(std::list<Try>::iterator failed, const Error& error) {
  Target target = failed->target;
  const bool has_passed_hops = failed->hops_passed == target.route.hops.size();
  // If our messages went out, the TCP connection was established.
  const bool was_established = failed->client.control().has_sent_all();
  tries_.erase(failed);
  failures_[target.route.text()] = error.what();

  const bool is_refused = dynamic_cast<const ConnectionRefused*>(&error) != nullptr;
  const bool is_closed = is_clean_end(error);
  const bool is_networks_fault =
      dynamic_cast<const LinkError*>(&error) != nullptr && !is_refused && !is_closed;
  if (is_patient_ && is_networks_fault) return retry_later(target);
  if (was_established && !is_refused && ++target.rejections < kMostRejections)
    return untried_.push_front(target);
  has_peer_ended_ |= target.route.is_proven && has_passed_hops && (is_refused || is_closed);
}

void ConnectAttempt::retry_later(Target target) {
  target.not_before = Clock::now() + kHeadStart;
  untried_.push_back(std::move(target));
}

}  // namespace mycoll
