// One-shot: every byte goes straight from the rank that has it to each rank that needs it.
//
// One hop is the least latency there is, and for most collectives also the least traffic. The
// exceptions are all_reduce, reduce and broadcast, where some rank moves the whole buffer once per
// peer; those use it for small sizes only. It is the only algorithm that covers every collective.

#include "sched/algorithms/algorithms.h"
#include "sched/algorithms/direct.h"

namespace mycoll {
namespace {

void all_reduce(PlanBuilder& plan, const PlanRequest& self) {
  contribute(plan, self, 0, others(self));
  plan.next_stage();
  plan.fold(contributions(self, 0), {output(0)});
}

void reduce(PlanBuilder& plan, const PlanRequest& self) {
  if (self.rank != self.root) return contribute(plan, self, 0, {self.root});
  plan.fold(contributions(self, 0), {output(0)});
}

void broadcast(PlanBuilder& plan, const PlanRequest& self) {
  if (self.rank != self.root) return plan.copy(peer(self.root), {output(0)});
  plan.copy(input(0), peers(others(self)));
}

void all_gather(PlanBuilder& plan, const PlanRequest& self) {
  plan.copy(input(0), peers(others(self)) + output(self.rank));
  plan.next_stage();
  collect_parts(plan, self);
}

void gather(PlanBuilder& plan, const PlanRequest& self) {
  if (self.rank != self.root) return plan.copy(input(0), {peer(self.root)});
  plan.copy(input(0), {output(self.rank)});
  collect_parts(plan, self);
}

void scatter(PlanBuilder& plan, const PlanRequest& self) {
  if (self.rank != self.root) return plan.copy(peer(self.root), {output(0)});
  for (const int rank : others(self)) plan.copy(input(rank), {peer(rank)});
  plan.copy(input(self.rank), {output(0)});
}

void all_to_all(PlanBuilder& plan, const PlanRequest& self) {
  for (const int rank : others(self)) plan.copy(input(rank), {peer(rank)});
  plan.copy(input(self.rank), {output(self.rank)});
  plan.next_stage();
  collect_parts(plan, self);
}

// The buffer is empty, so only the messages' headers travel.
void barrier(PlanBuilder& plan, const PlanRequest& self) {
  plan.copy(input(0), peers(others(self)));
  plan.next_stage();
  for (const int rank : others(self)) plan.copy(peer(rank), {output(0)});
}

Plan plan_one_shot(const PlanRequest& self) {
  PlanBuilder plan;
  switch (self.collective) {
      // clang-format off
    case Collective::kAllReduce:     all_reduce(plan, self); break;
    case Collective::kReduce:        reduce(plan, self); break;
    case Collective::kBroadcast:     broadcast(plan, self); break;
    case Collective::kAllGather:     all_gather(plan, self); break;
    case Collective::kReduceScatter: reduce_own_part(plan, self, {output(0)}); break;
    case Collective::kGather:        gather(plan, self); break;
    case Collective::kScatter:       scatter(plan, self); break;
    case Collective::kAllToAll:      all_to_all(plan, self); break;
    case Collective::kBarrier:       barrier(plan, self); break;
    case Collective::kSend:          plan.copy(input(0), {peer(self.root)}); break;
    case Collective::kRecv:          plan.copy(peer(self.root), {output(0)}); break;
      // clang-format on
  }
  return plan.finish();
}

bool supports(Collective /*collective*/, const Hosts& /*hosts*/) { return true; }

CriticalPath critical_path(const PlanRequest& self) { return direct_critical_path(self, 1); }

}  // namespace

const AlgorithmDescriptor kOneShotAlgorithm{.supports = supports,
                                            .plan = plan_one_shot,
                                            .critical_path = critical_path,
                                            .is_reproducible = true,
                                            .folds_on_every_rank = true,
                                            .connects_all_pairs = true};

}  // namespace mycoll
