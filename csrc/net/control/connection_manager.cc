#include "net/control/connection_manager.h"

#include <algorithm>
#include <functional>

#include "base/text.h"

namespace mycoll {

ConnectionManager::ConnectionManager(const Credentials& credentials,
                                     const std::vector<Interface>& interfaces, Epoll& epoll,
                                     Log log)
    : credentials_(credentials),
      epoll_(epoll),
      listener_(credentials, interfaces, epoll,
                {concat("rank ", credentials.rank), kMaxUnauthenticated, log}) {}

void ConnectionManager::connect(const ConnectionId& id, std::vector<Route> routes) {
  if (connected_.contains(id) || !attempted_.insert(id).second) return;
  // Try only IP addresses that have worked before, if there are any. If the peer has ended, the
  // attempt is then refused at once, and does not hang on addresses that drop packets.
  const auto works = [&](const Route& route) { return working_ips_.contains(route.address.ip()); };
  if (std::ranges::any_of(routes, works)) std::erase_if(routes, std::not_fn(works));
  attempts_.try_emplace(id, credentials_, id, routes);
}

void ConnectionManager::keep_only_forwarding() {
  attempts_.clear();
  only_forwards_ = true;
}

std::vector<ConnectionManager::Result> ConnectionManager::serve() {
  std::vector<Result> results;
  for (Listener::Accepted& accepted : listener_.serve()) judge(std::move(accepted), results);
  for (auto entry = attempts_.begin(); entry != attempts_.end();) {
    entry = advance_attempt(entry->first, entry->second, results) ? attempts_.erase(entry)
                                                                  : std::next(entry);
  }
  return results;
}

std::string ConnectionManager::describe_attempts(int peer) const {
  for (const auto& [id, attempt] : attempts_) {
    if (id.peer == peer && id.path == 0) return attempt.describe();
  }
  return "";
}

void ConnectionManager::judge(Listener::Accepted accepted, std::vector<Result>& results) {
  const ConnectionId& id = accepted.id;
  if (only_forwards_ && id.topic != Topic::kForwarding) return;
  // If both ranks have connected to each other at once, both keep the lower rank's connection.
  const auto own = attempts_.find(id);
  const bool has_crossed = own != attempts_.end() && own->second.is_replied_to();
  const bool keeps = !connected_.contains(id) && !(has_crossed && credentials_.rank < id.peer);
  accepted.server.send_verdict(keeps);
  if (!keeps) return;
  attempts_.erase(id);
  hand_over(id, accepted.server.control().release(), accepted.server.is_forwarded(), results);
}

bool ConnectionManager::advance_attempt(const ConnectionId& id, ConnectAttempt& attempt,
                                        std::vector<Result>& results) {
  const ConnectAttempt::Outcome outcome = attempt.advance(epoll_);
  if (outcome == ConnectAttempt::Outcome::kConnected) {
    working_ips_.insert(attempt.route().address.ip());
    hand_over(id, attempt.release(), !attempt.route().hops.empty(), results);
  } else if (outcome == ConnectAttempt::Outcome::kFailed) {
    results.push_back({id, {}, attempt.describe()});
  }
  return outcome != ConnectAttempt::Outcome::kPending;
}

void ConnectionManager::hand_over(const ConnectionId& id, Socket socket, bool is_forwarded,
                                  std::vector<Result>& results) {
  epoll_.forget(socket);
  if (id.topic != Topic::kForwarding) connected_.insert(id);
  results.push_back({id, std::move(socket), "", is_forwarded});
}

}  // namespace mycoll
