#pragma once

#include <map>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "sched/cost/cost_model.h"

namespace mycoll {

struct Candidate {
  Choice choice;
  std::string_view objection;  // If there is one, the estimate is infinite.
  Estimate estimate;
};

// Picks the algorithm, protocol and channels that the cost model expects to be fastest.
//
// That depends only on values that all ranks share, and on arithmetic that IEEE 754 fixes, so ranks
// agree on it without talking. Thread-safe.
class Scheduler {
 public:
  Scheduler(const ExecutorCaps& caps, GroupTopology topology)
      : caps_(caps), topology_(std::move(topology)) {}

  [[nodiscard]] const ExecutorCaps& caps() const { return caps_; }
  [[nodiscard]] const GroupTopology& topology() const { return topology_; }

  // Neither is for sends and receives.
  Choice choose(CallShape call_shape);
  // All that were considered, and the chosen one first.
  std::vector<Candidate> candidates(const CallShape& call_shape);

 private:
  // Empty if there is none.
  [[nodiscard]] std::string_view objection_to(Algorithm algorithm, Collective collective) const;
  std::vector<Candidate> rank_candidates(const CallShape& call_shape);
  [[nodiscard]] std::vector<Protocol> protocols_for(const CallShape& call_shape,
                                                    Algorithm algorithm,
                                                    const Workload& workload) const;
  void add_variants(const CallShape& call_shape, Algorithm algorithm, std::vector<Candidate>& all);

  ExecutorCaps caps_;
  GroupTopology topology_;
  std::mutex mutex_;
  std::map<PlanRequest, Workload> workloads_;
  std::map<CallShape, Choice> choices_;
};

}  // namespace mycoll
