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
