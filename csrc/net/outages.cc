#include "net/outages.h"

#include <iomanip>
#include <utility>

namespace mycoll {
namespace {

constexpr std::chrono::seconds kLongOutage(10);
// Connections that nobody polls are found broken a little later than the others.
constexpr std::chrono::milliseconds kSameOutage(500);

}  // namespace

void Outages::begin(int peer, const std::string& reason, Clock::time_point since) {
  const auto last = ended_at_.find(peer);
  if (last != ended_at_.end() &&
      (Clock::now() < last->second + kSameOutage || since < last->second - kSameOutage))
    return;
  open_.try_emplace(peer, reason, since);
}

void Outages::end(int peer, const std::string& ip) {
  const auto outage = open_.extract(peer);
  if (outage.empty()) return;
  ended_at_[peer] = Clock::now();
  ++count_;
  log_.warn_each_time("the link from rank ", rank_, " to rank ", peer, " broke (",
                      outage.mapped().reason, "), and works again by ", ip, " after ", std::fixed,
                      std::setprecision(2), in_seconds(Clock::now() - outage.mapped().since), " s");
}

void Outages::forget(int peer) {
  open_.erase(peer);
  without_rdma_.erase(peer);
}

void Outages::begin_for_rdma(const ConnectionId& id, RdmaOutage outage) {
  if (!without_rdma_.contains(id.peer)) {
    log_.warn_each_time("rank ", rank_, " cannot move its link to rank ", id.peer,
                        " to TCP, and waits for RDMA (", outage.refusals, ')');
  }
  without_rdma_[id.peer][id.key()] = std::move(outage);
}

void Outages::end_for_rdma(const ConnectionId& id) {
  const auto waiting = without_rdma_.find(id.peer);
  if (waiting == without_rdma_.end()) return;
  waiting->second.erase(id.key());
  if (!waiting->second.empty()) return;
  without_rdma_.erase(waiting);
  log_.warn_each_time("RDMA from rank ", rank_, " to rank ", id.peer, " works again");
}

std::string Outages::describe_for_rdma(int peer) const {
  const auto waiting = without_rdma_.find(peer);
  return waiting != without_rdma_.end() ? waiting->second.begin()->second.refusals : "";
}

std::string Outages::own_fault() const {
  for (const auto& [peer, connections] : without_rdma_) {
    for (const auto& [key, outage] : connections) {
      if (!outage.own_fault.empty())
        return concat("lost its connection to rank ", peer, ", because ", outage.own_fault);
    }
  }
  return "";
}

void Outages::warn_of_long_ones() {
  for (auto& [peer, outage] : open_) {
    if (Clock::now() < outage.since + kLongOutage || std::exchange(outage.has_warned, true))
      continue;
    log_.warn_each_time("rank ", rank_, " has not heard from the host of rank ", peer, " for ",
                        kLongOutage.count(), " s (", outage.reason,
                        "), and keeps trying to reach it");
  }
}

}  // namespace mycoll
