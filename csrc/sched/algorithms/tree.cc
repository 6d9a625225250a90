// Double binary tree: the hosts form two binary trees, each of which carries half of the buffer.
//
// Sums climb a tree and results descend it, so latency grows with the logarithm of the number of
// hosts, where a ring's grows with the number. A host that has children in one tree is a leaf of
// the other, which evens out the traffic. Within a host, the ranks form one of the two trees from
// GroupTopology, whose top rank, the host's handler, talks to the other hosts. Rooted collectives
// re-root the same trees at the root, and so need no further connections between hosts.
//
// An all_reduce on two or three hosts whose own trees are at most one hop deep exchanges the hosts'
// sums directly instead. That saves the hops back down, and sends no more data. Lossy
// calls cannot do that, since each host would add up differently rounded sums.

#include <bit>
#include <map>
#include <optional>
#include <utility>

#include "sched/algorithms/algorithms.h"
#include "sched/algorithms/direct.h"

namespace mycoll {
namespace {

constexpr int kTrees = 2;
constexpr int kMostHostsExchanging = 3;

// The parent of `position` in a binary tree of `count` nodes, or 0 for the top. Positions count
// from 1 in the order of an in-order walk, so a position's height is its number of trailing zero
// bits, and the odd ones are the leaves.
uint32_t parent_position(uint32_t position, uint32_t count) {
  if (position == std::bit_floor(count)) return 0;
  do {
    const uint32_t lowest = position & -position;
    position = (position - lowest) | (2 * lowest);
  } while (position > count);
  return position;
}

// Each host's parent, or -1. The second tree shifts the hosts by one, which swaps odd and even.
Parents parents_in(int tree, int hosts) {
  const auto host_at = [&](uint32_t position) {
    return position == 0 ? -1 : (static_cast<int>(position) - 1 + tree) % hosts;
  };
  Parents parents(hosts);
  for (int position = 1; position <= hosts; ++position) {
    parents[host_at(position)] = host_at(parent_position(position, hosts));
  }
  return parents;
}

// Makes `top` the top of the tree, by reversing the edges above it. Does nothing if `top` is -1.
void reroot_at(Parents& parents, int top) {
  for (int node = top, below = -1; node != -1;) {
    const int above = std::exchange(parents[node], below);
    below = std::exchange(node, above);
  }
}

// One of the two trees, over all ranks.
class Tree {
 public:
  Tree(const PlanRequest& self, int which)
      : self_(self),
        hosts_(self.hosts()),
        which_(which),
        root_host_(has_root(self.collective) ? hosts_.host_of(self.root) : -1),
        between_hosts_(parents_in(which, hosts_.count())) {
    reroot_at(between_hosts_, root_host_);
  }

  [[nodiscard]] std::optional<int> parent_of(int rank) const {
    const int host = hosts_.host_of(rank);
    if (const int local_rank = within(host)[hosts_.local_rank_of(rank)]; local_rank != -1) {
      return hosts_.members(host)[local_rank];
    }
    if (between_hosts_[host] == -1) return std::nullopt;
    return handler_of(between_hosts_[host]);
  }

  // The children of `rank`, with those on other hosts first, as their data has the longest way to
  // go.
  [[nodiscard]] std::vector<int> children_of(int rank) const {
    const int host = hosts_.host_of(rank);
    const int own_local_rank = hosts_.local_rank_of(rank);
    const Parents parents = within(host);
    std::vector<int> children;
    for (int other = 0; other < hosts_.count() && parents[own_local_rank] == -1; ++other) {
      if (between_hosts_[other] == host) children.push_back(handler_of(other));
    }
    for (int local_rank = 0; local_rank < hosts_.size(host); ++local_rank) {
      if (parents[local_rank] == own_local_rank)
        children.push_back(hosts_.members(host)[local_rank]);
    }
    return children;
  }

  [[nodiscard]] int depth_of(int rank) const {
    const int host = hosts_.host_of(rank);
    return depth_in(between_hosts_, host) + depth_in(within(host), hosts_.local_rank_of(rank));
  }

 private:
  [[nodiscard]] Parents within(int host) const {
    Parents parents = self_.topology->tree(host, which_);
    if (host == root_host_) reroot_at(parents, hosts_.local_rank_of(self_.root));
    return parents;
  }

  [[nodiscard]] int handler_of(int host) const {
    const Parents parents = within(host);
    return hosts_.members(host)[std::ranges::find(parents, -1) - parents.begin()];
  }

  const PlanRequest& self_;
  const Hosts& hosts_;
  int which_;
  int root_host_;
  Parents between_hosts_;
};

// Orders a rank's steps in the two trees by time, so that neither tree waits for the other's whole
// round trip. Time is zero at the top, negative on the way up, and every hop takes one unit, so a
// link's messages are read in the order in which they were written.
class TreeSchedule {
 public:
  explicit TreeSchedule(const PlanRequest& self) : self_(self) {}

  void add_reduce(const Tree& tree, int part) {
    // A leaf has nothing to add up, and sends its input as it is.
    const auto link_to = [&](int rank, int sender) {
      return self_.scales_inputs || !tree.children_of(sender).empty() ? partial(rank) : peer(rank);
    };
    const std::vector<int> children = tree.children_of(self_.rank);
    Operands sources{input(part)};
    for (const int child : children) sources.push_back(link_to(child, child));
    Operands destinations{output(part)};
    if (const std::optional<int> parent = tree.parent_of(self_.rank)) {
      destinations = {link_to(*parent, self_.rank)};
    } else if (self_.collective == Collective::kAllReduce) {
      destinations = peers(children) + output(part);
    }
    const bool folds = !children.empty() || self_.scales_inputs;
    moves_[{-tree.depth_of(self_.rank), part}] = {sources, destinations, folds};
  }

  void add_broadcast(const Tree& tree, int part) {
    const Operands children = peers(tree.children_of(self_.rank));
    if (const std::optional<int> parent = tree.parent_of(self_.rank)) {
      moves_[{tree.depth_of(self_.rank), part}] = {{peer(*parent)}, children + output(part), false};
    } else if (self_.collective == Collective::kBroadcast) {
      moves_[{0, part}] = {{input(part)}, children, false};
    }
  }

  [[nodiscard]] Plan finish() const {
    PlanBuilder plan(kTrees);
    if (reduces(self_.collective)) plan.expect_partials();
    for (const auto& [when, move] : moves_) {
      if (move.folds) {
        plan.fold(move.sources, move.destinations);
      } else {
        plan.copy(move.sources[0], move.destinations);
      }
      plan.next_stage();
    }
    return plan.finish();
  }

 private:
  struct Move {
    Operands sources;
    Operands destinations;
    bool folds = false;
  };

  const PlanRequest& self_;
  std::map<std::pair<int, int>, Move> moves_;  // By time and tree.
};

// A barrier moves no data, so one tree is enough.
Plan barrier(const PlanRequest& self, const Tree& tree) {
  const std::vector<int> below = tree.children_of(self.rank);
  PlanBuilder plan;
  for (const int rank : below) plan.copy(peer(rank), {output(0)});
  plan.next_stage();
  if (const std::optional<int> above = tree.parent_of(self.rank)) {
    plan.copy(input(0), {peer(*above)});
    plan.next_stage();
    plan.copy(peer(*above), {output(0)});
    plan.next_stage();
  }
  plan.copy(input(0), peers(below));
  return plan.finish();
}

// The all_reduce in which hosts exchange their sums directly. A plan has no scratch buffer for a
// partial, so two ranks share the work: a host's first rank computes the host's sum and sends it to
// every host's last rank, which adds up the sums and distributes the result.
Plan exchange_sums(const PlanRequest& self) {
  const Hosts& hosts = self.hosts();
  const std::vector<int>& members = hosts.members(hosts.host_of(self.rank));
  Operands collectors;
  Operands sums;
  for (int host = 0; host < hosts.count(); ++host) {
    const int first = hosts.members(host).front();
    const int last = hosts.members(host).back();
    if (last != self.rank) collectors.push_back(partial(last));
    sums.push_back(first == self.rank ? input(0) : partial(first));
  }

  PlanBuilder plan;
  if (self.rank == members.front()) {
    plan.fold(contributions(self, 0, members), collectors);
  } else {
    contribute(plan, self, 0, {members.front()});
  }
  plan.next_stage();
  if (self.rank == members.back()) {
    plan.fold(sums, peers(hosts.local_peers_of(self.rank)) + output(0));
  } else {
    plan.copy(peer(members.back()), {output(0)});
  }
  plan.expect_partials();
  return plan.finish();
}

bool exchanges_sums(const PlanRequest& self) {
  const int count = self.hosts().count();
  return self.collective == Collective::kAllReduce && count > 1 && count <= kMostHostsExchanging &&
         self.topology->tree_depth() <= 1 && !self.is_lossy;
}

Plan plan_tree(const PlanRequest& self) {
  if (exchanges_sums(self)) return exchange_sums(self);
  if (self.collective == Collective::kBarrier) return barrier(self, Tree(self, 0));

  TreeSchedule schedule(self);
  for (int which = 0; which < kTrees; ++which) {
    const Tree tree(self, which);
    if (self.collective != Collective::kBroadcast) schedule.add_reduce(tree, which);
    if (self.collective != Collective::kReduce) schedule.add_broadcast(tree, which);
  }
  return schedule.finish();
}

CriticalPath critical_path(const PlanRequest& self) {
  const int within_host = self.topology->tree_depth();
  if (exchanges_sums(self)) return {2 * within_host, 1};
  const int ways = has_root(self.collective) ? 1 : 2;
  const int between_hosts =
      static_cast<int>(std::bit_width(static_cast<unsigned>(self.hosts().count()))) - 1;
  return {ways * within_host, ways * between_hosts};
}

bool supports(Collective collective, const Hosts& hosts) {
  return hosts.ranks() > 1 && is_in_place(collective);
}

}  // namespace

const AlgorithmDescriptor kTreeAlgorithm{
    .supports = supports, .plan = plan_tree, .critical_path = critical_path};

}  // namespace mycoll
