// Ring: each rank receives from the rank before it and sends to the rank after it.
//
// To reduce, a part starts just after its owner and picks up one contribution per hop until it
// comes home; to gather, it leaves its owner and is kept and passed on by everyone. That needs two
// links per rank whatever the group's size, at the price of n-1 hops each way. Running sums travel
// in the wide type, so that a result is still rounded only once.
//
// The ring visits the hosts one after another, so it enters and leaves each just once. Each channel
// follows a different ring order from GroupTopology, and so uses different links and NICs.

#include "sched/algorithms/algorithms.h"

namespace mycoll {
namespace {

class Ring {
 public:
  explicit Ring(const PlanRequest& self)
      : rank(self.rank),
        ranks(self.ranks),
        root(self.root),
        order_(self.topology->ring(self.channel)) {
    std::ranges::rotate(order_, std::ranges::find(order_, rank));
  }

  // The rank `distance` hops further along the ring. `distance` may be negative.
  [[nodiscard]] int ahead(int distance) const { return order_[(ranks + distance) % ranks]; }

  int rank;
  int ranks;
  int root;

 private:
  std::vector<int> order_;  // The ring's ranks, starting with this one.
};

// The reduce-scatter phase: leaves this rank's part, fully reduced, in `destinations`.
void reduce_round(PlanBuilder& plan, const Ring& self, const Operands& destinations) {
  const Operand from = partial(self.ahead(-1));
  const Operand to = partial(self.ahead(1));
  plan.fold({input(self.ahead(-1))}, {to});
  for (int hop = 2; hop < self.ranks; ++hop) {
    plan.next_stage();
    plan.fold({from, input(self.ahead(-hop))}, {to});
  }
  plan.next_stage();
  plan.fold({from, input(self.rank)}, destinations);
}

// The all-gather phase: stores and forwards the other ranks' parts. This rank's own part must have
// been sent already.
void gather_round(PlanBuilder& plan, const Ring& self) {
  for (int hop = 1; hop < self.ranks; ++hop) {
    Operands destinations{output(self.ahead(-hop))};
    if (hop + 1 < self.ranks) destinations.push_back(peer(self.ahead(1)));
    plan.next_stage();
    plan.copy(peer(self.ahead(-1)), destinations);
  }
}

// A chain that ends at the root. Successive slices pipeline along it.
void reduce(PlanBuilder& plan, const Ring& self) {
  Operands sources{input(0)};
  if (self.ahead(-1) != self.root) sources.insert(sources.begin(), partial(self.ahead(-1)));
  plan.fold(sources, {self.rank == self.root ? output(0) : partial(self.ahead(1))});
}

// A chain that starts at the root.
void broadcast(PlanBuilder& plan, const Ring& self) {
  if (self.rank == self.root) return plan.copy(input(0), {peer(self.ahead(1))});
  Operands destinations{output(0)};
  if (self.ahead(1) != self.root) destinations.push_back(peer(self.ahead(1)));
  plan.copy(peer(self.ahead(-1)), destinations);
}

Plan plan_ring(const PlanRequest& request) {
  const Ring self(request);
  const Operands keep_and_pass_on{peer(self.ahead(1)), output(self.rank)};
  PlanBuilder plan(request.collective == Collective::kAllReduce ? self.ranks : 1);
  switch (request.collective) {
    case Collective::kAllReduce:
      reduce_round(plan, self, keep_and_pass_on);
      gather_round(plan, self);
      break;
    case Collective::kReduceScatter:
      reduce_round(plan, self, {output(0)});
      break;
    case Collective::kAllGather:
      plan.copy(input(0), keep_and_pass_on);
      gather_round(plan, self);
      break;
    case Collective::kReduce:
      reduce(plan, self);
      break;
    default:
      broadcast(plan, self);
  }
  return plan.finish();
}

bool supports(Collective collective, const Hosts& hosts) {
  return hosts.ranks() > 1 && (reduces(collective) || collective == Collective::kBroadcast ||
                               collective == Collective::kAllGather);
}

CriticalPath critical_path(const PlanRequest& self) {
  if (!has_root(self.collective)) return {};
  const int hosts = self.hosts().count();
  return {self.ranks - hosts, hosts - 1};
}

}  // namespace

const AlgorithmDescriptor kRingAlgorithm{.supports = supports,
                                         .plan = plan_ring,
                                         .critical_path = critical_path,
                                         .follows_rings = true,
                                         .joins_consecutive_hosts = true};

}  // namespace mycoll
