// Double binary tree: the hosts form two binary trees, each of which carries half of the buffer.
//
// Sums climb a tree and results descend it, so latency grows with the logarithm of the number of
// hosts, where a ring's grows with the number. A host that has children in one tree is a leaf of
// the other, which evens out the traffic. Within a host, one rank handles each tree and exchanges
// directly with the rest. Rooted collectives hang the same trees from the root's host, and so need
// no further connections between hosts.
//
// Two or three hosts swap their sums instead, which saves the way back and sends no more.

#include <bit>
#include <map>
#include <optional>
#include <utility>

#include "sched/algorithms.h"
#include "sched/direct.h"

namespace mycoll {
namespace {

constexpr int kTrees = 2;
constexpr int kMostHostsThatSwap = 3;

// Positions count from 1 in the order of an in-order walk, so a position's height is its number of
// trailing zero bits, and the odd ones are the leaves. The top has no parent: 0.
uint32_t parent_position(uint32_t position, uint32_t count) {
  if (position == std::bit_floor(count)) return 0;
  do {
    const uint32_t lowest = position & -position;
    position = (position - lowest) | (2 * lowest);
  } while (position > count);
  return position;
}

// Each host's parent, or -1. The second tree shifts the hosts by one, which swaps odd and even.
std::vector<int> parents_in(int tree, int hosts) {
  const auto host_at = [&](uint32_t position) {
    return position == 0 ? -1 : (static_cast<int>(position) - 1 + tree) % hosts;
  };
  std::vector<int> parents(hosts);
  for (int position = 1; position <= hosts; ++position) {
    parents[host_at(position)] = host_at(parent_position(position, hosts));
  }
  return parents;
}

void hang_from(std::vector<int>& parents, int top) {
  for (int host = top, below = -1; host != -1;) {
    const int above = std::exchange(parents[host], below);
    below = std::exchange(host, above);
  }
}

// A rank's surroundings in one tree. All of them are ranks.
struct Node {
  Node(const PlanRequest& self, const Hosts& hosts, int tree) {
    const int host = hosts.host_of(self.rank);
    const int top = has_root(self.collective) ? hosts.host_of(self.root) : -1;
    const auto handler_of = [&](int other) {
      return other == top ? self.root : hosts.members(other)[tree % hosts.size(other)];
    };
    std::vector<int> parents = parents_in(tree, hosts.count());
    hang_from(parents, top);

    handler = handler_of(host);
    members = hosts.members(host);
    if (parents[host] != -1) parent = handler_of(parents[host]);
    for (int other = 0; other < hosts.count(); ++other) {
      if (parents[other] == host) children.push_back(handler_of(other));
    }
    for (int above = parents[host]; above != -1; above = parents[above]) ++depth;
  }

  // Those to whom the handler passes a result.
  [[nodiscard]] std::vector<int> below() const {
    std::vector<int> ranks = children;
    ranks.insert(ranks.end(), members.begin(), members.end());
    std::erase(ranks, handler);
    return ranks;
  }

  int handler;
  std::vector<int> members;
  std::optional<int> parent;
  std::vector<int> children;
  int depth = 0;
};

// Interleaves the two trees, so that neither waits for the other's whole round trip. Time is zero
// at the top; a hop between hosts takes two units and one within a host takes one. A link's
// messages all take equally long, so they are read in the order in which they were written.
class Timetable {
 public:
  explicit Timetable(const PlanRequest& self) : self_(self) {}

  void add_ascent(const Node& node, int tree) {
    if (self_.rank != node.handler) {
      const Operand handler = self_.scales_inputs ? partial(node.handler) : peer(node.handler);
      moves_[{-2 * node.depth - 1, tree}] = {{input(tree)}, {handler}, self_.scales_inputs};
      return;
    }
    Operands sources = contributions(self_, tree, node.members);
    for (const int child : node.children) sources.push_back(partial(child));
    Operands destinations{node.parent ? partial(*node.parent) : output(tree)};
    if (!node.parent && self_.collective == Collective::kAllReduce) {
      destinations = peers(node.below()) + output(tree);
    }
    moves_[{-2 * node.depth, tree}] = {sources, destinations, true};
  }

  void add_descent(const Node& node, int tree) {
    if (self_.rank != node.handler) {
      moves_[{2 * node.depth + 1, tree}] = {{peer(node.handler)}, {output(tree)}, false};
    } else if (node.parent) {
      const Operands destinations = peers(node.below()) + output(tree);
      moves_[{2 * node.depth, tree}] = {{peer(*node.parent)}, destinations, false};
    } else if (self_.collective == Collective::kBroadcast) {
      moves_[{0, tree}] = {{input(tree)}, peers(node.below()), false};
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

// The buffer is empty, so one tree is enough.
Plan barrier(const PlanRequest& self, const Node& node) {
  const bool is_handler = self.rank == node.handler;
  const std::vector<int> below = is_handler ? node.below() : std::vector<int>();
  PlanBuilder plan;
  for (const int rank : below) plan.copy(peer(rank), {output(0)});
  plan.next_stage();
  if (const std::optional<int> above = is_handler ? node.parent : node.handler) {
    plan.copy(input(0), {peer(*above)});
    plan.next_stage();
    plan.copy(peer(*above), {output(0)});
    plan.next_stage();
  }
  plan.copy(input(0), peers(below));
  return plan.finish();
}

// A rank cannot keep an unfinished sum, so a host's first rank makes it and its last collects them.
Plan swap_sums(const PlanRequest& self) {
  const Hosts& hosts = *self.hosts;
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
    plan.fold(sums, peers(hosts.mates_of(self.rank)) + output(0));
  } else {
    plan.copy(peer(members.back()), {output(0)});
  }
  plan.expect_partials();
  return plan.finish();
}

}  // namespace

Plan plan_tree(const PlanRequest& self) {
  const int count = self.hosts->count();
  if (self.collective == Collective::kAllReduce && count > 1 && count <= kMostHostsThatSwap) {
    return swap_sums(self);
  }
  // On one host, the ranks themselves form the trees.
  const Hosts& hosts = count > 1 ? *self.hosts : Hosts::one_each(self.ranks);
  if (self.collective == Collective::kBarrier) return barrier(self, Node(self, hosts, 0));

  Timetable timetable(self);
  for (int tree = 0; tree < kTrees; ++tree) {
    const Node node(self, hosts, tree);
    if (self.collective != Collective::kBroadcast) timetable.add_ascent(node, tree);
    if (self.collective != Collective::kReduce) timetable.add_descent(node, tree);
  }
  return timetable.finish();
}

}  // namespace mycoll
