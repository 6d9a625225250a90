#include "sched/algorithms/algorithms.h"

#include <array>

namespace mycoll {

const AlgorithmDescriptor& descriptor_of(Algorithm algorithm) {
  static constexpr std::array kDescriptors{&kOneShotAlgorithm,      &kTwoShotAlgorithm,
                                           &kRingAlgorithm,         &kTreeAlgorithm,
                                           &kHierarchicalAlgorithm, &kPairwiseAlgorithm};
  static_assert(kDescriptors.size() == kAlgorithms.size());
  return *kDescriptors.at(static_cast<size_t>(algorithm));
}

Plan make_plan(const PlanRequest& request) {
  Plan plan = descriptor_of(request.algorithm).plan(request);
  plan.algorithm = request.algorithm;
  plan.shape = shape_of(plan, request.rank, request.ranks);
  return plan;
}

std::vector<Plan> make_all_plans(PlanRequest request) {
  std::vector<Plan> plans;
  for (request.rank = 0; request.rank < request.ranks; ++request.rank) {
    plans.push_back(make_plan(request));
  }
  return plans;
}

}  // namespace mycoll
