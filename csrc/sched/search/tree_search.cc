// Each tree grows from its top by the best kind of path that reaches a new rank, as a minimum
// spanning tree does. It therefore takes as few bad paths as any tree can.

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <tuple>

#include "sched/search/search.h"

namespace mycoll {
namespace {

class TreeSearch {
 public:
  // Across hosts the network limits the bandwidth, so a host's tree may as well be flat.
  TreeSearch(Fabric& fabric, const std::vector<int>& members, bool crosses_network)
      : fabric_(fabric),
        members_(members),
        most_children_(crosses_network ? std::ssize(members) : 2) {}

  // Grows one tree. `order` lists all local ranks, with the top first, and breaks ties.
  Parents grow(std::vector<int> order) {
    Parents parents(order.size(), -1);
    std::vector<int> depths(order.size());
    std::vector<int> children(order.size());
    for (auto outside = order.begin() + 1; outside != order.end(); ++outside) {
      const auto cost_of = [&](int parent, int child) {
        return std::tuple(fabric_.kind_between(members_[parent], members_[child]),
                          children[parent] >= most_children_, depths[parent],
                          crowding_on(parent, child));
      };
      auto parent = order.begin();
      auto child = outside;
      auto least = cost_of(*parent, *child);
      for (auto above = order.begin(); above != outside; ++above) {
        for (auto below = outside; below != order.end(); ++below) {
          const auto cost = cost_of(*above, *below);
          if (cost < least) std::tie(least, parent, child) = std::tie(cost, above, below);
        }
      }
      parents[*child] = *parent;
      depths[*child] = depths[*parent] + 1;
      ++children[*parent];
      for (const Path& path : {path_between(*parent, *child), path_between(*child, *parent)}) {
        for (const uint32_t resource : path) ++users_[resource];
      }
      std::rotate(outside, child, child + 1);
    }
    return parents;
  }

 private:
  Path path_between(int from, int to) { return fabric_.path(members_[from], members_[to]); }

  double crowding_on(int from, int to) {
    double worst = 0;
    for (const uint32_t resource : path_between(from, to)) {
      worst = std::max(worst, (users_[resource] + 1) / fabric_[resource].bandwidth);
    }
    return worst;
  }

  Fabric& fabric_;
  const std::vector<int>& members_;
  std::ptrdiff_t most_children_;
  std::map<uint32_t, int> users_;  // By resource: the hops that cross it, in both trees.
};

// Moves the local rank with the nearest NIC to the front of `order`. If possible it avoids `other`,
// the top of the other tree, and that rank's NIC.
void lead_with_nearest_nic(std::vector<int>& order, Fabric& fabric, const std::vector<int>& members,
                           std::optional<int> other) {
  const auto nic_of = [&](int local_rank) {
    return fabric.egress_path(members[local_rank]).back();
  };
  const auto best = std::ranges::min_element(order, {}, [&](int local_rank) {
    return std::tuple(local_rank == other, other && nic_of(local_rank) == nic_of(*other),
                      fabric.kind_to_nic(members[local_rank]));
  });
  std::rotate(order.begin(), best, best + 1);
}

}  // namespace

std::array<Parents, 2> search_trees(Fabric& fabric, const std::vector<int>& members,
                                    bool crosses_network) {
  std::vector<int> forwards(members.size());
  std::iota(forwards.begin(), forwards.end(), 0);
  // The second tree takes the ranks in reverse, so that the leaves of one tree tend to be the inner
  // nodes of the other.
  std::vector<int> backwards(forwards.rbegin(), forwards.rend());
  if (crosses_network) {
    lead_with_nearest_nic(forwards, fabric, members, std::nullopt);
    lead_with_nearest_nic(backwards, fabric, members, forwards.front());
  }
  TreeSearch search(fabric, members, crosses_network);
  return {search.grow(forwards), search.grow(backwards)};
}

}  // namespace mycoll
