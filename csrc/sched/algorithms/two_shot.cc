// Two-shot: the buffer is cut into a part for each rank. In the first hop each rank obtains its
// own part, reduced or from the root; in the second it hands that part to whoever needs it.
//
// An all_reduce thus sends 2(n-1)/n of the buffer per rank, as little as a ring, in two hops
// instead of 2(n-1). Each part is folded once, from the ranks' unrounded inputs.

#include "sched/algorithms/algorithms.h"
#include "sched/algorithms/direct.h"

namespace mycoll {
namespace {

void all_reduce(PlanBuilder& plan, const PlanRequest& self) {
  reduce_own_part(plan, self, peers(others(self)) + output(self.rank));
  collect_parts(plan, self);
}

void reduce(PlanBuilder& plan, const PlanRequest& self) {
  if (self.rank != self.root) return reduce_own_part(plan, self, {peer(self.root)});
  reduce_own_part(plan, self, {output(self.rank)});
  collect_parts(plan, self);
}

// The buffer is cut into a part for each rank except the root, which would otherwise have to send
// its own part to every rank.
void broadcast(PlanBuilder& plan, const PlanRequest& self) {
  const auto part_of = [&](int rank) { return rank < self.root ? rank : rank - 1; };
  std::vector<int> receivers = others(self);
  if (self.rank == self.root) {
    for (const int rank : receivers) plan.copy(input(part_of(rank)), {peer(rank)});
    return;
  }
  std::erase(receivers, self.root);
  plan.copy(peer(self.root), peers(receivers) + output(part_of(self.rank)));
  plan.next_stage();
  for (const int rank : receivers) plan.copy(peer(rank), {output(part_of(rank))});
}

Plan plan_two_shot(const PlanRequest& self) {
  PlanBuilder plan(self.collective == Collective::kBroadcast ? self.ranks - 1 : self.ranks);
  switch (self.collective) {
      // clang-format off
    case Collective::kAllReduce: all_reduce(plan, self); break;
    case Collective::kReduce:    reduce(plan, self); break;
    default:                     broadcast(plan, self); break;
      // clang-format on
  }
  return plan.finish();
}

bool supports(Collective collective, const Hosts& hosts) {
  return hosts.ranks() > 1 && is_in_place(collective) && collective != Collective::kBarrier;
}

CriticalPath critical_path(const PlanRequest& self) { return direct_critical_path(self, 2); }

}  // namespace

const AlgorithmDescriptor kTwoShotAlgorithm{.supports = supports,
                                            .plan = plan_two_shot,
                                            .critical_path = critical_path,
                                            .is_reproducible = true,
                                            .connects_all_pairs = true};

}  // namespace mycoll
