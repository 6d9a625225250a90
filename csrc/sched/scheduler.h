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
  Scheduler(const Policy& policy, Wiring wiring) : policy_(policy), wiring_(std::move(wiring)) {}

  [[nodiscard]] const Policy& policy() const { return policy_; }
  [[nodiscard]] const Wiring& wiring() const { return wiring_; }

  // Neither is for sends and receives.
  Choice choose(Question question);
  // All that were considered, and the chosen one first.
  std::vector<Candidate> candidates(const Question& question);

 private:
  // Empty if there is none.
  [[nodiscard]] std::string_view objection_to(Algorithm algorithm, Collective collective) const;
  std::vector<Candidate> rank_candidates(const Question& question);
  [[nodiscard]] std::vector<Protocol> protocols_for(const Question& question, Algorithm algorithm,
                                                    const Workload& workload) const;
  void add_variants(const Question& question, Algorithm algorithm, std::vector<Candidate>& all);

  Policy policy_;
  Wiring wiring_;
  std::mutex mutex_;
  std::map<PlanRequest, Workload> workloads_;
  std::map<Question, Choice> choices_;
};

}  // namespace mycoll
