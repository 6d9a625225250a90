// Moves shared by the algorithms in which every rank talks straight to every other.
#pragma once

#include "sched/plan.h"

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

// Every rank's contribution to a part, in rank order: whoever folds them gets the same bits.
inline Operands contributions(const PlanRequest& self, int part) {
  Operands sources;
  for (int rank = 0; rank < self.ranks; ++rank) {
    const Operand remote = self.scales_inputs ? partial(rank) : peer(rank);
    sources.push_back(rank == self.rank ? input(part) : remote);
  }
  return sources;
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

}  // namespace mycoll
