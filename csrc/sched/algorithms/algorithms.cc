#include "sched/algorithms/algorithms.h"

#include <array>

namespace mycoll {

bool has_form(Algorithm algorithm, Collective collective, const Hosts& hosts) {
  if (algorithm == Algorithm::kOneShot) return true;
  if (hosts.ranks() == 1) return false;
  if (algorithm == Algorithm::kTree) return is_in_place(collective);
  if (algorithm == Algorithm::kPairwise) return reduces(collective);
  if (collective == Collective::kBarrier) return false;
  if (algorithm == Algorithm::kTwoShot) return is_in_place(collective);
  if (algorithm == Algorithm::kHierarchical && hosts.count() == 1) return false;
  return is_in_place(collective) || collective == Collective::kAllGather ||
         collective == Collective::kReduceScatter;
}

Plan make_plan(const PlanRequest& request) {
  constexpr std::array kPlanners{plan_one_shot, plan_two_shot,     plan_ring,
                                 plan_tree,     plan_hierarchical, plan_pairwise};
  static_assert(kPlanners.size() == kAlgorithms.size());
  Plan plan = kPlanners.at(static_cast<size_t>(request.algorithm))(request);
  plan.algorithm = request.algorithm;
  return plan;
}

std::vector<Plan> make_all_plans(PlanRequest request) {
  std::vector<Plan> plans;
  for (request.rank = 0; request.rank < request.ranks; ++request.rank) {
    plans.push_back(make_plan(request));
  }
  return plans;
}

CriticalPath critical_path_of(const PlanRequest& request) {
  if (request.algorithm == Algorithm::kTree) return tree_critical_path(request);
  if (!has_root(request.collective)) return {};
  const int hosts = request.hosts().count();
  if (request.algorithm == Algorithm::kRing) return {request.ranks - hosts, hosts - 1};
  if (request.algorithm == Algorithm::kHierarchical) return {2, hosts - 1};
  if (!is_direct(request.algorithm) || request.ranks == 1) return {};
  const int shots = request.algorithm == Algorithm::kTwoShot ? 2 : 1;
  return hosts > 1 ? CriticalPath{0, shots} : CriticalPath{shots, 0};
}

}  // namespace mycoll
