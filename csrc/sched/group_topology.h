#pragma once

#include <array>
#include <vector>

#include "sched/search/search.h"

namespace mycoll {

// Where a group's ranks are in their machines, and the rings and trees that suit each host. The
// searches are deterministic, so ranks that pass the same arguments get the same rings and trees.
class GroupTopology {
 public:
  // `rank_topologies` is indexed by rank. The default describes CPU tensors without RDMA.
  explicit GroupTopology(Hosts hosts, std::vector<RankTopology> rank_topologies = {});

  [[nodiscard]] const Hosts& hosts() const { return hosts_; }
  [[nodiscard]] const RankTopology& rank_topology(int rank) const { return rank_topologies_[rank]; }
  // A new Fabric with the paths between the ranks. It must not outlive this object.
  [[nodiscard]] Fabric fabric() const { return {hosts_, rank_topologies_}; }

  // The number of different rings over the group: the most that any host has. A host with fewer
  // repeats its rings.
  [[nodiscard]] int channels() const { return channels_; }
  // All ranks in the order of a channel's ring, which visits the hosts one after another. If it
  // enters a host by one RDMA port and leaves by another, it runs backwards through every second
  // host, so that both ends of a hop between hosts are on the same rail.
  [[nodiscard]] std::vector<int> ring(int channel) const;
  // The total GB/s of all rings when each carries an equal share. Zero if they stay within one
  // device.
  [[nodiscard]] double ring_bandwidth() const;

  // Tree `which` (0 or 1) over the local ranks of a host.
  [[nodiscard]] const Parents& tree(int host, int which) const {
    return kinds_[kind_of_[host]].trees.at(which);
  }
  // The most hops from the top of any host's tree to one of that host's ranks.
  [[nodiscard]] int tree_depth() const { return tree_depth_; }

  // Whether some host has ranks that reach each other by NVLink or PCIe.
  [[nodiscard]] bool has_links_within_hosts() const;
  // Whether all ranks are on one host, and reach each other within a GPU or straight by NVLink.
  [[nodiscard]] bool is_tightly_coupled() const;
  // Whether LL128 is safe: every path within a host is known to deliver a warp's aligned 128-byte
  // store whole. A path that tore one would corrupt data silently, so only listed hardware is
  // accepted.
  [[nodiscard]] bool supports_ll128() const;

  // The first host of each distinct hardware topology in the group, in rising order.
  [[nodiscard]] std::vector<int> representative_hosts() const;

 private:
  // The search results that all hosts with the same hardware topology share.
  struct Kind {
    int first_host;
    std::vector<RingOrder> rings;
    std::array<Parents, 2> trees;
  };

  [[nodiscard]] Kind search(int host) const;
  // Whether each host's ranks reach each other within a GPU or straight by NVLink.
  [[nodiscard]] bool are_hosts_tightly_coupled() const;

  Hosts hosts_;
  std::vector<RankTopology> rank_topologies_;
  std::vector<Kind> kinds_;
  std::vector<size_t> kind_of_;  // By host: an index into `kinds_`.
  int channels_ = 1;
  int tree_depth_ = 0;
};

// The number of hops from `node` up to the top of the tree.
int depth_in(const Parents& parents, int node);

}  // namespace mycoll
