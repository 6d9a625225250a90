#pragma once

#include "sched/plan.h"

namespace mycoll {

// The number of hops that one slice takes in sequence, along a chain or up and down a tree. The
// cost model needs it where no single rank's plan shows all of them; elsewhere it is zero.
struct CriticalPath {
  int within_hosts = 0;
  int between_hosts = 0;
};

// All that the rest of the library knows about an algorithm.
struct AlgorithmDescriptor {
  // Whether the algorithm can run the collective on ranks that are spread over these hosts.
  bool (*supports)(Collective collective, const Hosts& hosts);
  // One rank's plan. Callers use make_plan(), which completes it.
  Plan (*plan)(const PlanRequest& request);
  CriticalPath (*critical_path)(const PlanRequest& request);

  // Sums follow a pairwise tree over the rank numbers, whatever the topology.
  bool is_reproducible = false;
  // In an all_reduce every rank folds the whole result, which rules out PlanRequest::is_lossy.
  bool folds_on_every_rank = false;
  // A rank exchanges data with every other, and so needs a link to each.
  bool connects_all_pairs = false;
  // There is a plan for each of the topology's rings, so a call may use several channels.
  bool follows_rings = false;
  // A host exchanges data only with the hosts before and after it, and so needs no switch.
  bool joins_consecutive_hosts = false;
  // A plan may name its own rank as a peer, so the link from a rank to itself must be connected
  // too.
  bool sends_to_self = false;
  // Unless MYCOLL_ALGO forces the algorithm, it is considered only for reproducible sums across
  // hosts.
  bool is_only_for_reproducible_sums = false;
};

const AlgorithmDescriptor& descriptor_of(Algorithm algorithm);

// The plan of `request.rank`. The algorithm must support the collective.
Plan make_plan(const PlanRequest& request);
// The plans of all ranks, by rank.
std::vector<Plan> make_all_plans(PlanRequest request);

// Each descriptor is defined in the file named after its algorithm, which also explains it.
extern const AlgorithmDescriptor kOneShotAlgorithm;
extern const AlgorithmDescriptor kTwoShotAlgorithm;
extern const AlgorithmDescriptor kRingAlgorithm;
extern const AlgorithmDescriptor kTreeAlgorithm;
extern const AlgorithmDescriptor kHierarchicalAlgorithm;
extern const AlgorithmDescriptor kPairwiseAlgorithm;

}  // namespace mycoll
