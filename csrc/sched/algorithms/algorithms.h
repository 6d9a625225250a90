#pragma once

#include "sched/plan.h"

namespace mycoll {

bool has_form(Algorithm algorithm, Collective collective, const Hosts& hosts);

// Whether its ranks talk straight to each other.
constexpr bool is_direct(Algorithm algorithm) {
  return algorithm == Algorithm::kOneShot || algorithm == Algorithm::kTwoShot;
}

// Whether its sums are pairwise trees over the ranks, wherever those sit.
constexpr bool is_reproducible(Algorithm algorithm) {
  return is_direct(algorithm) || algorithm == Algorithm::kPairwise;
}

// The algorithm must have a form of the collective.
Plan make_plan(const PlanRequest& request);
// The same for every rank.
std::vector<Plan> make_all_plans(PlanRequest request);

// The hops that a slice takes one after another, where no single rank's plan shows them all.
struct CriticalPath {
  int within_hosts = 0;
  int between_hosts = 0;
};
CriticalPath critical_path_of(const PlanRequest& request);

// Each of these has a file of its own.
Plan plan_one_shot(const PlanRequest& self);
Plan plan_two_shot(const PlanRequest& self);
Plan plan_ring(const PlanRequest& request);
Plan plan_tree(const PlanRequest& self);
CriticalPath tree_critical_path(const PlanRequest& self);
Plan plan_hierarchical(const PlanRequest& self);
Plan plan_pairwise(const PlanRequest& self);

}  // namespace mycoll
