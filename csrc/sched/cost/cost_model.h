// Estimates a call's time from the plans of a few typical hosts, so it needs no formula for each
// algorithm. A call takes as long as its busiest lane or its busiest link, whichever is slower.
#pragma once

#include <limits>
#include <map>
#include <vector>

#include "sched/algorithms/algorithms.h"
#include "sched/cost/pricing.h"

namespace mycoll {

// The predicted time of a call, and what limits it.
struct Estimate {
  // The bytes that the call puts through one resource, and the time that they occupy it.
  struct Load {
    Resource resource;
    double bytes = 0;
    double microseconds = 0;
  };

  double microseconds = std::numeric_limits<double>::infinity();
  KernelChoice kernel = {};
  double lane_microseconds = 0;  // The call's time if no lane had to wait for a busy link.
  std::vector<Load> loads;       // The busiest resource of each kind, in falling order of time.
};

// The work that one pass of an algorithm puts on lanes and links, counted in operands, from the
// plans of sampled ranks. It does not depend on the size, so one Workload prices calls of any size.
class Workload {
 public:
  // `*request.topology` and `caps` must outlive the workload.
  Workload(const PlanRequest& request, const ExecutorCaps& caps);

  // The most channels that the algorithm, the topology and the executor allow.
  [[nodiscard]] int most_channels() const { return static_cast<int>(traffic_.size()); }
  [[nodiscard]] Pricing pricing_for(const CallShape& call_shape, const Choice& choice) const {
    return {call_shape, choice, caps_, plans_};
  }
  // About how many stages all ranks together run in a call.
  [[nodiscard]] double stages_in(const CallShape& call_shape, const Choice& choice) const;
  [[nodiscard]] bool has_partials() const { return plans_.has_partials; }
  // Predicts a call's time. `choice.channels` must not exceed most_channels().
  [[nodiscard]] Estimate estimate(const CallShape& call_shape, const Choice& choice) const;

 private:
  // What crosses a link or a resource.
  struct Flow {
    Volume volume;
    Volume results;  // The part of `volume` that carries an all_reduce's finished sums.
    // The most messages that one pair of ranks adds to it in a pass.
    double turns = 1;

    // Counts a message between the one pair of ranks that this flow is for.
    void add_message(const Plan& plan, size_t stage, const Operand& message, bool is_result);
    void add(const Flow& other, double times = 1);
  };
  using Traffic = std::map<uint32_t, Flow>;  // By index of a resource in `fabric_`.
  using FlowsByPeer = std::map<int, Flow>;

  // What one sampled rank does in one pass.
  struct RankWork {
    double stages = 0;
    Volume volume;
    // The number of stages that wait for a message, by the worst PathKind that each waits on.
    std::array<double, kPathKinds> waits{};
    Volume remote_waits;  // One message for each stage that waits on the network.
  };

  void add_rank(const PlanRequest& request, Traffic& traffic);
  void add_messages(int rank, const FlowsByPeer& sent, const FlowsByPeer& received,
                    Traffic& traffic);
  // The microseconds that the slowest sampled rank takes for one pass. If not `is_loaded`, the time
  // to move the bytes is left out, which leaves overheads and latency.
  [[nodiscard]] double pass_time(const Pricing& pricing, bool is_loaded) const;
  // The microseconds that one slice takes along the algorithm's CriticalPath. If not `is_loaded`,
  // the time to move the bytes is left out.
  [[nodiscard]] double critical_path_time(const Pricing& pricing, bool is_loaded) const;
  // What all passes of a call put through each resource.
  [[nodiscard]] Traffic traffic_of(const Pricing& pricing, int channels) const;
  [[nodiscard]] Estimate::Load load_on(uint32_t resource, const Volume& volume,
                                       const Pricing& pricing) const;
  [[nodiscard]] std::vector<Estimate::Load> busiest_loads(const Traffic& traffic,
                                                          const Pricing& pricing) const;
  // The microseconds that the call takes if lanes always keep the busiest resource at work.
  [[nodiscard]] double time_on_links(const Traffic& traffic, const Pricing& pricing,
                                     double rounds) const;

  const GroupTopology& topology_;
  const ExecutorCaps& caps_;
  Fabric fabric_;
  CriticalPath critical_path_;
  PlanSummary plans_;
  size_t most_steps_ = 1;
  PathKind worst_local_path_ = PathKind::kSameDevice;
  std::optional<Resource> slowest_egress_;
  std::vector<RankWork> ranks_;
  std::vector<Traffic> traffic_;  // Of one pass, by channel.
};

}  // namespace mycoll
