#pragma once

#include <map>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "sched/cost/cost_model.h"

namespace mycoll {

// One way to run a call, with its predicted cost.
struct Candidate {
  Choice choice;
  // Why the algorithm is ruled out, in which case the estimated time is infinite. Empty if it is
  // not.
  std::string_view objection;
  Estimate estimate;
  // The simulated time divided by the estimated one, if the scheduler has asked the simulator.
  double correction = 1;
};

// Picks the algorithm, protocol and channels that the cost model expects to be fastest. Where links
// queue, it has the simulator decide between close candidates, if that is quick.
//
// The choice depends only on values that all ranks share, and on arithmetic that IEEE 754 fixes, so
// ranks agree on it without communicating. Thread-safe.
class Scheduler {
 public:
  Scheduler(const ExecutorCaps& caps, GroupTopology topology)
      : caps_(caps), topology_(std::move(topology)) {}

  [[nodiscard]] const ExecutorCaps& caps() const { return caps_; }
  [[nodiscard]] const GroupTopology& topology() const { return topology_; }

  // The best way to run a collective. Choices are cached, and sizes within a few percent share one.
  // `call_shape` must not be a send or a receive.
  Choice choose(CallShape call_shape);
  // Every candidate that choose() considers for a collective, with the chosen one first.
  std::vector<Candidate> candidates(const CallShape& call_shape);

 private:
  // Why the algorithm may not be used for the call. Empty if it may.
  [[nodiscard]] std::string_view objection_to(Algorithm algorithm,
                                              const CallShape& call_shape) const;
  // Prices all candidates, and moves the chosen one to the front. `mutex_` must be held.
  std::vector<Candidate> rank_candidates(const CallShape& call_shape);
  void simulate_close_candidates(const CallShape& call_shape, std::vector<Candidate>& all) const;
  [[nodiscard]] std::vector<Protocol> protocols_for(const CallShape& call_shape,
                                                    Algorithm algorithm,
                                                    const Workload& workload) const;
  // Appends a candidate for each protocol and number of channels that the algorithm could use.
  void add_variants(const CallShape& call_shape, Algorithm algorithm, std::vector<Candidate>& all);

  ExecutorCaps caps_;
  GroupTopology topology_;
  std::mutex mutex_;
  std::map<PlanRequest, Workload> workloads_;
  std::map<CallShape, Choice> choices_;
};

}  // namespace mycoll
