#include "topo/fabric.h"

#include <algorithm>
#include <array>
#include <limits>

namespace mycoll {
namespace {

// Assumed bandwidths in GB/s, where no probe gives one. kUnknownBandwidth is about that of PCIe 3
// x16, or of a NIC of 100 Gb/s.
constexpr double kUnknownBandwidth = 12;
constexpr double kSocketLinkBandwidth = 20;

// What one rank's threads get through the kernel's TCP stack, as measured over loopback.
constexpr double kTcpBandwidth = 2;
constexpr double kTcpMicrosecondsPerMessage = 8;

}  // namespace

std::string_view Resource::name() const {
  constexpr std::array<std::string_view, kTcpStack + 1> kNames{
      "memory", "NVLink", "PCIe", "socket link", "NIC", "TCP stack"};
  return kNames.at(kind);
}

PathKind Fabric::kind_between(int from, int to) const {
  if (!hosts_.share_host(from, to)) return PathKind::kNetwork;
  const Gpu& a = rank_topologies_[from].gpu;
  const Gpu& b = rank_topologies_[to].gpu;
  if (has_p2p(from, to)) return path_between(a, b);
  return std::max(pcie_path_between(a.location, b.location), PathKind::kHostBridge);
}

PathKind Fabric::kind_to_nic(int rank) const {
  return pcie_path_between(rank_topologies_[rank].gpu.location,
                           rank_topologies_[rank].nic_location);
}

Path Fabric::path(int from, int to) {
  const int host = hosts_.host_of(from);
  const Gpu& a = rank_topologies_[from].gpu;
  const Gpu& b = rank_topologies_[to].gpu;
  switch (kind_between(from, to)) {
    case PathKind::kSameDevice:
      return {};
    case PathKind::kNvLink:
      if (const std::optional<Edge> link = nvlink_between(from, to)) {
        return {resource({host, Resource::kNvLink, a.node(), b.node()}, link->bandwidth)};
      }
      return {resource({host, Resource::kNvLink, a.node(), 0}, a.nvswitch_bandwidth),
              resource({host, Resource::kNvLink, 0, b.node()}, b.nvswitch_bandwidth)};
    case PathKind::kNetwork: {
      Path both = egress_path(from);
      std::ranges::copy(ingress_path(to), std::back_inserter(both));
      return both;
    }
    default:
      return over_pcie(host, a.location, b.location, !has_p2p(from, to));
  }
}

uint32_t Fabric::memory_of(int rank, double bandwidth) {
  return resource({hosts_.host_of(rank), Resource::kMemory, rank_topologies_[rank].gpu.node(), 0},
                  bandwidth);
}

uint32_t Fabric::narrowest(const Path& path) const {
  return std::ranges::min(path, {}, [&](uint32_t index) { return resources_[index].bandwidth; });
}

bool Fabric::has_p2p(int from, int to) const {
  const uint32_t without = rank_topologies_[from].local_peers_without_p2p;
  if (without == 0) return true;
  const int local_rank = hosts_.local_rank_of(to);
  return local_rank >= std::numeric_limits<uint32_t>::digits || (without >> local_rank & 1) == 0;
}

std::optional<Edge> Fabric::nvlink_between(int from, int to) const {
  const auto& links = rank_topologies_[from].gpu.nvlinks;
  const auto link = std::ranges::find(links, rank_topologies_[to].gpu.node(), &Edge::node);
  return link != links.end() ? std::optional(*link) : std::nullopt;
}

Path Fabric::nic_path(int rank, Direction direction) {
  const RankTopology& rank_topology = rank_topologies_[rank];
  const int host = hosts_.host_of(rank);
  const bool is_tcp = rank_topology.has_rdma == 0;
  Path path = direction == kUp
                  ? over_pcie(host, rank_topology.gpu.location, rank_topology.nic_location, is_tcp)
                  : over_pcie(host, rank_topology.nic_location, rank_topology.gpu.location, is_tcp);
  if (is_tcp) {
    path.push_back(resource({host, Resource::kTcpStack, rank, direction}, kTcpBandwidth,
                            kTcpMicrosecondsPerMessage));
  }
  path.push_back(resource({host, Resource::kNic, rank_topology.nic.node, direction},
                          rank_topology.nic.bandwidth));
  return path;
}

Path Fabric::over_pcie(int host, const PciLocation& from, const PciLocation& to,
                       bool through_host_memory) {
  const uint32_t top = through_host_memory ? 0 : common_ancestor(from, to);
  Path path;
  const auto add_links = [&](const PciLocation& location, Direction direction) {
    for (const Edge& uplink : location.uplinks) {
      if (uplink.node == top) break;
      path.push_back(resource({host, Resource::kPcie, uplink.node, direction}, uplink.bandwidth));
    }
  };
  add_links(from, kUp);
  if (pcie_path_between(from, to) == PathKind::kAcrossSockets) {
    path.push_back(resource({host, Resource::kSocketLink, from.numa_node, to.numa_node},
                            kSocketLinkBandwidth));
  }
  add_links(to, kDown);
  return path;
}

uint32_t Fabric::resource(const Key& key, double bandwidth, double microseconds_per_message) {
  const auto [entry, is_new] = indices_.try_emplace(key, resources_.size());
  if (is_new) {
    resources_.push_back({std::get<Resource::Kind>(key),
                          bandwidth > 0 ? bandwidth : kUnknownBandwidth, microseconds_per_message});
  }
  return entry->second;
}

}  // namespace mycoll
