#include "topo/fabric.h"

#include <algorithm>
#include <array>
#include <limits>

namespace mycoll {
namespace {

// These stand in for what no probe tells: PCIe 3 x16, and a NIC of 100 Gb/s.
constexpr double kUnknownBandwidth = 12;
constexpr double kSocketLinkBandwidth = 20;

// What one rank's threads get through the kernel, as measured over loopback.
constexpr double kTcpBandwidth = 2;
constexpr double kTcpMicrosecondsPerMessage = 8;

}  // namespace

std::string_view Conduit::name() const {
  constexpr std::array<std::string_view, kTcpStack + 1> kNames{
      "memory", "NVLink", "PCIe", "socket link", "NIC", "TCP stack"};
  return kNames.at(kind);
}

PathKind Fabric::kind_between(int from, int to) const {
  if (!hosts_.are_together(from, to)) return PathKind::kNetwork;
  const Gpu& a = seats_[from].gpu;
  const Gpu& b = seats_[to].gpu;
  const PathKind over_pcie = pcie_path_between(a.spot, b.spot);
  if (!has_p2p(from, to)) return std::max(over_pcie, PathKind::kHostBridge);
  if (a.node() == b.node()) return PathKind::kSameDevice;
  const bool is_switched = a.nvswitch_bandwidth > 0 && b.nvswitch_bandwidth > 0;
  return is_switched || nvlink_between(from, to) ? PathKind::kNvLink : over_pcie;
}

PathKind Fabric::kind_to_nic(int rank) const {
  return pcie_path_between(seats_[rank].gpu.spot, seats_[rank].nic_spot);
}

Path Fabric::path(int from, int to) {
  const int host = hosts_.host_of(from);
  const Gpu& a = seats_[from].gpu;
  const Gpu& b = seats_[to].gpu;
  switch (kind_between(from, to)) {
    case PathKind::kSameDevice:
      return {};
    case PathKind::kNvLink:
      if (const std::optional<Edge> link = nvlink_between(from, to)) {
        return {conduit({host, Conduit::kNvLink, a.node(), b.node()}, link->bandwidth)};
      }
      return {conduit({host, Conduit::kNvLink, a.node(), 0}, a.nvswitch_bandwidth),
              conduit({host, Conduit::kNvLink, 0, b.node()}, b.nvswitch_bandwidth)};
    case PathKind::kNetwork: {
      Path both = way_out(from);
      std::ranges::copy(way_in(to), std::back_inserter(both));
      return both;
    }
    default:
      return over_pcie(host, a.spot, b.spot, !has_p2p(from, to));
  }
}

uint32_t Fabric::memory_of(int rank, double bandwidth) {
  return conduit({hosts_.host_of(rank), Conduit::kMemory, seats_[rank].gpu.node(), 0}, bandwidth);
}

uint32_t Fabric::narrowest(const Path& path) const {
  return std::ranges::min(path, {}, [&](uint32_t index) { return conduits_[index].bandwidth; });
}

bool Fabric::has_p2p(int from, int to) const {
  const uint32_t without = seats_[from].mates_without_p2p;
  if (without == 0) return true;
  const int place = hosts_.place_of(to);
  return place >= std::numeric_limits<uint32_t>::digits || (without >> place & 1) == 0;
}

std::optional<Edge> Fabric::nvlink_between(int from, int to) const {
  const auto& links = seats_[from].gpu.nvlinks;
  const auto link = std::ranges::find(links, seats_[to].gpu.node(), &Edge::node);
  return link != links.end() ? std::optional(*link) : std::nullopt;
}

Path Fabric::way(int rank, Direction direction) {
  const Seat& seat = seats_[rank];
  const int host = hosts_.host_of(rank);
  const bool is_tcp = seat.has_rdma == 0;
  Path path = direction == kUp ? over_pcie(host, seat.gpu.spot, seat.nic_spot, is_tcp)
                               : over_pcie(host, seat.nic_spot, seat.gpu.spot, is_tcp);
  if (is_tcp) {
    path.push_back(conduit({host, Conduit::kTcpStack, rank, direction}, kTcpBandwidth,
                           kTcpMicrosecondsPerMessage));
  }
  path.push_back(conduit({host, Conduit::kNic, seat.nic.node, direction}, seat.nic.bandwidth));
  return path;
}

Path Fabric::over_pcie(int host, const Spot& from, const Spot& to, bool through_host_memory) {
  const uint32_t top = through_host_memory ? 0 : meeting_point(from, to);
  Path path;
  const auto add_links = [&](const Spot& spot, Direction direction) {
    for (const Edge& uplink : spot.uplinks) {
      if (uplink.node == top) break;
      path.push_back(conduit({host, Conduit::kPcie, uplink.node, direction}, uplink.bandwidth));
    }
  };
  add_links(from, kUp);
  if (pcie_path_between(from, to) == PathKind::kAcrossSockets) {
    path.push_back(
        conduit({host, Conduit::kSocketLink, from.numa_node, to.numa_node}, kSocketLinkBandwidth));
  }
  add_links(to, kDown);
  return path;
}

uint32_t Fabric::conduit(const Key& key, double bandwidth, double microseconds_per_message) {
  const auto [entry, is_new] = indices_.try_emplace(key, conduits_.size());
  if (is_new) {
    conduits_.push_back({std::get<Conduit::Kind>(key),
                         bandwidth > 0 ? bandwidth : kUnknownBandwidth, microseconds_per_message});
  }
  return entry->second;
}

}  // namespace mycoll
