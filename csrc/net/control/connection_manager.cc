#include "net/control/connection_manager.h"

#include <algorithm>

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
  uint32_t& first_untried = first_untried_[id.key()];
  if (id.generation < std::max(first_untried, first_unconnected_[id.key()])) return;
  first_untried = id.generation + 1;
  const auto has_worked = [&](const Route& route) {
    return working_ips_.contains(route.address.ip());
  };
  std::ranges::stable_partition(routes, has_worked);
  for (Route& route : routes) route.is_proven = has_worked(route) || !route.hops.empty();
  // A further path is optional, so it is waited for only if it has worked before.
  const bool is_patient =
      id.path == 0 ? is_patient_ : std::ranges::any_of(routes, &Route::is_proven);
  attempts_.insert_or_assign(id.key(), ConnectAttempt(credentials_, id, routes, is_patient));
}

void ConnectionManager::give_up_on(int peer) {
  std::erase_if(attempts_, [&](const auto& entry) { return entry.second.id().peer == peer; });
}

void ConnectionManager::keep_only_forwarding() {
  attempts_.clear();
  only_forwards_ = true;
}

std::vector<ConnectionManager::Result> ConnectionManager::serve() {
  std::vector<Result> results;
  for (Listener::Accepted& accepted : listener_.serve()) judge(std::move(accepted), results);
  for (auto entry = attempts_.begin(); entry != attempts_.end();) {
    entry = advance_attempt(entry->second, results) ? attempts_.erase(entry) : std::next(entry);
  }
  return results;
}

std::string ConnectionManager::describe_attempts(int peer) const {
  for (const auto& [key, attempt] : attempts_) {
    if (attempt.id().peer == peer && attempt.id().path == 0) return attempt.describe();
  }
  return "";
}

void ConnectionManager::judge(Listener::Accepted accepted, std::vector<Result>& results) {
  const ConnectionId& id = accepted.id;
  if (only_forwards_ && id.topic != Topic::kForwarding) return;
  // If both ranks have connected to each other at once, both keep the lower rank's connection.
  const auto own = attempts_.find(id.key());
  const bool is_outdated = id.generation < first_unconnected_[id.key()] ||
                           (own != attempts_.end() && id.generation < own->second.id().generation);
  const bool has_crossed = own != attempts_.end() && own->second.is_replied_to() &&
                           id.generation == own->second.id().generation;
  const bool keeps = !is_outdated && !(has_crossed && credentials_.rank < id.peer);
  accepted.server.send_verdict(keeps);
  if (!keeps) return;
  attempts_.erase(id.key());
  Socket socket = accepted.server.control().release();
  if (!accepted.server.is_forwarded()) working_ips_.insert(socket.peer_text());
  hand_over(id, std::move(socket), accepted.server.is_forwarded(), results);
}

bool ConnectionManager::advance_attempt(ConnectAttempt& attempt, std::vector<Result>& results) {
  const ConnectAttempt::Outcome outcome = attempt.advance(epoll_);
  if (outcome == ConnectAttempt::Outcome::kConnected) {
    working_ips_.insert(attempt.route().address.ip());
    hand_over(attempt.id(), attempt.release(), !attempt.route().hops.empty(), results);
  } else if (outcome == ConnectAttempt::Outcome::kFailed) {
    results.push_back({attempt.id(), {}, attempt.describe(), false, attempt.has_peer_ended()});
  }
  return outcome != ConnectAttempt::Outcome::kPending;
}

void ConnectionManager::hand_over(const ConnectionId& id, Socket socket, bool is_forwarded,
                                  std::vector<Result>& results) {
  epoll_.forget(socket);
  if (id.topic != Topic::kForwarding) first_unconnected_[id.key()] = id.generation + 1;
  results.push_back({id, std::move(socket), "", is_forwarded});
}

}  // namespace mycoll
