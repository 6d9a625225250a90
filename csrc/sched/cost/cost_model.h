// Estimates a call's time from the plans of a few typical hosts, so it needs no formula for each
// algorithm. A call takes as long as its busiest lane or its busiest link, whichever is slower.
#pragma once

#include <limits>
#include <map>
#include <vector>

#include "sched/algorithms/algorithms.h"
#include "sched/cost/pricing.h"

namespace mycoll {

struct Estimate {
  struct Load {
    Resource resource;
    double bytes = 0;
    double microseconds = 0;
  };

  double microseconds = std::numeric_limits<double>::infinity();
  KernelChoice kernel = {};
  double lane_microseconds = 0;  // If no lane had to wait for a busy link.
  std::vector<Load> loads;       // The busiest conduit of each kind, and the busiest of all first.
};

// What one pass of an algorithm asks of lanes and links, whatever the size.
class Workload {
 public:
  // Both `wiring` and `policy` must outlive it.
  Workload(const PlanRequest& request, const ExecutorCaps& caps);

  [[nodiscard]] int most_channels() const { return static_cast<int>(traffic_.size()); }
  [[nodiscard]] Pricing pricing_for(const CallShape& call_shape, const Choice& choice) const {
    return {call_shape, choice, caps_, plans_};
  }
  [[nodiscard]] bool has_partials() const { return plans_.has_partials; }
  [[nodiscard]] Estimate estimate(const CallShape& call_shape, const Choice& choice) const;

 private:
  using Traffic = std::map<uint32_t, Volume>;  // By conduit.

  struct RankWork {
    double stages = 0;
    Volume volume;
    std::array<double, kPathKinds> waits{};  // Stages, by the worst path that they wait on.
    Volume remote_waits;                     // One message for each of those on the network.
  };

  void add_rank(const PlanRequest& request, Traffic& traffic);
  void add_messages(int rank, const std::map<int, Volume>& sent,
                    const std::map<int, Volume>& received, Traffic& traffic);
  // Without `is_loaded`, only the latency.
  [[nodiscard]] double pass_time(const Pricing& pricing, bool is_loaded) const;
  [[nodiscard]] double critical_path_time(const Pricing& pricing, bool is_loaded) const;
  [[nodiscard]] std::vector<Estimate::Load> loads_for(const Pricing& pricing, int channels) const;

  const GroupTopology& topology_;
  const ExecutorCaps& caps_;
  Fabric fabric_;
  CriticalPath critical_path_;
  PlanSummary plans_;
  size_t most_steps_ = 1;
  PathKind worst_local_path_ = PathKind::kSameDevice;
  std::optional<Resource> slowest_egress_;
  std::vector<RankWork> ranks_;
  std::vector<Traffic> traffic_;  // By channel.
};

}  // namespace mycoll
