// Building blocks for plans in which ranks send straight to each other, without forwarding.
#pragma once

#include <numeric>

#include "sched/algorithms/algorithms.h"

namespace mycoll {

// Every other rank, starting with the next one so that ranks do not all converge on rank 0.
inline std::vector<int> others(const PlanRequest& self) {
  std::vector<int> ranks;
  for (int distance = 1; distance < self.ranks; ++distance) ranks.push_back(self.ahead(distance));
  return ranks;
}

inline Operands peers(const std::vector<int>& ranks) {
  Operands operands;
  for (const int rank : ranks) operands.push_back(peer(rank));
  return operands;
}

inline Operands operator+(Operands operands, Operand last) {
  operands.push_back(last);
  return operands;
}

// Sends a part of the input to the ranks that will reduce it.
inline void contribute(PlanBuilder& plan, const PlanRequest& self, int part,
                       const std::vector<int>& reducers) {
  if (!self.scales_inputs) return plan.copy(input(part), peers(reducers));
  Operands destinations;
  for (const int rank : reducers) destinations.push_back(partial(rank));
  plan.fold({input(part)}, destinations);
}

// The sources for reducing a part over `ranks`, in the given order, so that any rank that folds
// them gets the same bits.
inline Operands contributions(const PlanRequest& self, int part, const std::vector<int>& ranks) {
  Operands sources;
  for (const int rank : ranks) {
    const Operand remote = self.scales_inputs ? partial(rank) : peer(rank);
    sources.push_back(rank == self.rank ? input(part) : remote);
  }
  return sources;
}

// The sources for reducing a part over all ranks, in rank order.
inline Operands contributions(const PlanRequest& self, int part) {
  std::vector<int> everyone(self.ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  return contributions(self, part, everyone);
}

// Sends each rank its part of the input, and reduces our own part into `destinations`.
inline void reduce_own_part(PlanBuilder& plan, const PlanRequest& self,
                            const Operands& destinations) {
  for (const int rank : others(self)) contribute(plan, self, rank, {rank});
  plan.next_stage();
  plan.fold(contributions(self, self.rank), destinations);
  plan.next_stage();
}

// Receives each other rank's part of the output from that rank.
inline void collect_parts(PlanBuilder& plan, const PlanRequest& self) {
  for (const int rank : others(self)) plan.copy(peer(rank), {output(rank)});
}

// The critical path of an algorithm that moves data from or to a root in `hops` direct hops. Zero
// for a collective without a root.
inline CriticalPath direct_critical_path(const PlanRequest& self, int hops) {
  if (!has_root(self.collective) || self.ranks == 1) return {};
  return self.hosts().count() > 1 ? CriticalPath{0, hops} : CriticalPath{hops, 0};
}

}  // namespace mycoll
