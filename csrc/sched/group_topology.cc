#include "sched/group_topology.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace mycoll {
namespace {

// Hosts with more ranks than this get no search. They occur only with CPU tensors, for which all
// orders of the ranks are equally good.
constexpr int kMostRanksSearched = 64;

Parents heap_of(int size, bool is_reversed) {
  const auto local_rank = [&](int index) { return is_reversed ? size - 1 - index : index; };
  Parents parents(size, -1);
  for (int index = 1; index < size; ++index)
    parents[local_rank(index)] = local_rank((index - 1) / 2);
  return parents;
}

// Everything about a host that the ring and tree searches depend on, so that hosts with equal
// fingerprints can share one search. Nodes are renumbered, because bus ids differ between hosts
// that are otherwise identical.
std::vector<double> fingerprint_of(const Hosts& hosts,
                                   std::span<const RankTopology> rank_topologies, int host) {
  std::vector<double> print;
  std::map<uint32_t, size_t> numbers{{0, 0}};
  const auto add = [&](std::span<const Edge> edges) {
    for (const Edge& edge : edges) {
      print.push_back(
          static_cast<double>(numbers.try_emplace(edge.node, numbers.size()).first->second));
      print.push_back(edge.bandwidth > 0 ? edge.bandwidth : 0);
    }
  };
  for (const int rank : hosts.members(host)) {
    const RankTopology& rank_topology = rank_topologies[rank];
    add(rank_topology.gpu.location.uplinks);
    add(rank_topology.gpu.nvlinks);
    add(rank_topology.nic_location.uplinks);
    add(std::array{rank_topology.nic, Edge{0, rank_topology.gpu.nvswitch_bandwidth}});
    print.push_back(rank_topology.gpu.location.numa_node);
    print.push_back(rank_topology.nic_location.numa_node);
    print.push_back(rank_topology.has_rdma);
    print.push_back(rank_topology.local_peers_without_p2p);
  }
  return print;
}

}  // namespace

int depth_in(const Parents& parents, int node) {
  int depth = 0;
  for (int above = parents[node]; above != -1; above = parents[above]) ++depth;
  return depth;
}

GroupTopology::GroupTopology(Hosts hosts, std::vector<RankTopology> rank_topologies)
    : hosts_(std::move(hosts)), rank_topologies_(std::move(rank_topologies)) {
  rank_topologies_.resize(hosts_.ranks());
  std::map<std::vector<double>, size_t> known;
  for (int host = 0; host < hosts_.count(); ++host) {
    const auto [entry, is_new] =
        known.try_emplace(fingerprint_of(hosts_, rank_topologies_, host), known.size());
    if (is_new) kinds_.push_back(search(host));
    kind_of_.push_back(entry->second);
  }
  for (const Kind& kind : kinds_) {
    channels_ = std::max(channels_, static_cast<int>(kind.rings.size()));
    for (const Parents& parents : kind.trees) {
      for (int local_rank = 0; local_rank < std::ssize(parents); ++local_rank) {
        tree_depth_ = std::max(tree_depth_, depth_in(parents, local_rank));
      }
    }
  }
}

std::vector<int> GroupTopology::ring(int channel) const {
  std::vector<int> ranks;
  ranks.reserve(hosts_.ranks());
  for (int host = 0; host < hosts_.count(); ++host) {
    const std::vector<RingOrder>& rings = kinds_[kind_of_[host]].rings;
    for (const int local_rank : rings[channel % rings.size()])
      ranks.push_back(hosts_.members(host)[local_rank]);
    // All of a host's rings turn together, or they would compete for one direction of a link.
    const auto changes_rail = [&](const RingOrder& order) {
      const RankTopology& entry = rank_topologies_[hosts_.members(host)[order.front()]];
      const RankTopology& exit = rank_topologies_[hosts_.members(host)[order.back()]];
      return entry.has_rdma != 0 && entry.nic.node != exit.nic.node;
    };
    if (host % 2 == 1 && std::ranges::any_of(rings, changes_rail))
      std::ranges::reverse(std::span(ranks).last(hosts_.size(host)));
  }
  return ranks;
}

double GroupTopology::ring_bandwidth() const {
  Fabric paths = fabric();
  std::map<uint32_t, int> users;
  for (int channel = 0; channel < channels_; ++channel) {
    const std::vector<int> order = ring(channel);
    for (size_t at = 0; at < order.size(); ++at) {
      for (const uint32_t resource : paths.path(order[at], order[(at + 1) % order.size()]))
        ++users[resource];
    }
  }
  double each = 0;
  for (const auto& [resource, count] : users) {
    if (each == 0 || paths[resource].bandwidth / count < each)
      each = paths[resource].bandwidth / count;
  }
  return channels_ * each;
}

bool GroupTopology::has_links_within_hosts() const {
  const Fabric paths = fabric();
  for (int rank = 0; rank < hosts_.ranks(); ++rank) {
    const int first = hosts_.members(hosts_.host_of(rank)).front();
    if (rank != first && paths.kind_between(first, rank) != PathKind::kSameDevice) return true;
  }
  return false;
}

bool GroupTopology::is_tightly_coupled() const {
  return hosts_.count() == 1 && are_hosts_tightly_coupled();
}

bool GroupTopology::are_hosts_tightly_coupled() const {
  const Fabric paths = fabric();
  for (const int host : representative_hosts()) {
    for (const int from : hosts_.members(host)) {
      for (const int to : hosts_.members(host)) {
        if (from != to && paths.kind_between(from, to) > PathKind::kNvLink) return false;
      }
    }
  }
  return true;
}

bool GroupTopology::supports_ll128() const {
#ifdef __x86_64__  // Torn lines have been reported where GPUs are coherent with an Arm processor.
  const uint32_t architecture = rank_topologies_[0].gpu.architecture;
  const auto is_alike = [&](const RankTopology& rank_topology) {
    return rank_topology.gpu.architecture == architecture;
  };
  return std::ranges::count(std::array{70U, 80U, 90U, 100U}, architecture) != 0 &&
         std::ranges::all_of(rank_topologies_, is_alike) && are_hosts_tightly_coupled();
#else
  return false;
#endif
}

std::vector<int> GroupTopology::representative_hosts() const {
  std::vector<int> hosts(kinds_.size());
  std::ranges::transform(kinds_, hosts.begin(), &Kind::first_host);
  return hosts;
}

GroupTopology::Kind GroupTopology::search(int host) const {
  const std::vector<int>& members = hosts_.members(host);
  if (const int size = hosts_.size(host); size > kMostRanksSearched) {
    RingOrder in_order(size);
    std::iota(in_order.begin(), in_order.end(), 0);
    return {host, {in_order}, {heap_of(size, false), heap_of(size, true)}};
  }
  Fabric paths = fabric();
  const bool crosses_network = hosts_.count() > 1;
  return {host, search_rings(paths, members, crosses_network),
          search_trees(paths, members, crosses_network)};
}

}  // namespace mycoll
