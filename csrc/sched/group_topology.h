#pragma once

#include <array>
#include <vector>

#include "sched/search/search.h"

namespace mycoll {

// A group's ranks as they sit in their machines, and the rings and trees that suit each host.
// Equal seats give equal results on every rank.
class GroupTopology {
 public:
  // `seats` are by rank. By default they are those of CPU tensors without RDMA.
  explicit GroupTopology(Hosts hosts, std::vector<RankTopology> rank_topologies = {});

  [[nodiscard]] const Hosts& hosts() const { return hosts_; }
  [[nodiscard]] const RankTopology& rank_topology(int rank) const { return rank_topologies_[rank]; }
  // Valid as long as this is.
  [[nodiscard]] Fabric fabric() const { return {hosts_, rank_topologies_}; }

  // The most rings that any host has. One with fewer uses them again.
  [[nodiscard]] int channels() const { return channels_; }
  // All ranks, host after host.
  [[nodiscard]] std::vector<int> ring(int channel) const;
  // What all rings carry together, in equal shares. Zero if they stay within one device.
  [[nodiscard]] double ring_bandwidth() const;

  [[nodiscard]] const Parents& tree(int host, int which) const {
    return kinds_[kind_of_[host]].trees.at(which);
  }
  // The most hops from a host's top to one of its ranks.
  [[nodiscard]] int tree_depth() const { return tree_depth_; }

  // Whether all ranks are on one host, and reach each other within a GPU or straight by NVLink.
  [[nodiscard]] bool is_tightly_coupled() const;
  // Whether every path is known to deliver a warp's aligned 128 bytes whole. One that does not
  // would corrupt LL128 silently, so this is a list of what is allowed.
  [[nodiscard]] bool keeps_lines_whole() const;

  // The first host of each kind, where a kind is one way to be wired.
  [[nodiscard]] std::vector<int> typical_hosts() const;

 private:
  struct Kind {
    int first_host;
    std::vector<RingOrder> rings;
    std::array<Parents, 2> trees;
  };

  [[nodiscard]] Kind search(int host) const;

  Hosts hosts_;
  std::vector<RankTopology> rank_topologies_;
  std::vector<Kind> kinds_;
  std::vector<size_t> kind_of_;  // By host.
  int channels_ = 1;
  int tree_depth_ = 0;
};

int depth_in(const Parents& parents, int node);

}  // namespace mycoll
