// How a host's GPUs and NICs are connected, as probed or read from a topology file.
//
// Bandwidths are usable gigabytes a second, in each direction.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/settings.h"

namespace mycoll {

// What a path between two devices goes through, from best to worst. A host's ranks with CPU tensors
// count as sharing a device.
enum class PathKind : uint8_t {
  kSameDevice,
  kNvLink,
  kPcieSwitch,
  kHostBridge,
  kAcrossSockets,
  kNetwork,
};
inline constexpr size_t kPathKinds = static_cast<size_t>(PathKind::kNetwork) + 1;

constexpr std::string_view name_of(PathKind kind) {
  constexpr std::array<std::string_view, kPathKinds> kNames{
      "same GPU", "NVLink", "PCIe switch", "host bridge", "across sockets", "network"};
  return kNames.at(static_cast<size_t>(kind));
}

// Whether devices that are joined by a path of this kind may access each other's memory.
bool is_within(PathKind kind, PcieReach reach);

// A link, identified by the node at one of its ends. An array of edges ends at the first whose node
// is zero.
struct Edge {
  uint32_t node = 0;
  float bandwidth = 0;

  bool operator==(const Edge&) const = default;
};

// The number that identifies a device or switch: a hash of its PCI bus id or, for a NIC, of its
// name. Never zero.
uint32_t node_for(std::string_view name);

// A device's position in the PCIe tree.
struct PciLocation {
  int32_t numa_node = -1;
  std::array<Edge, 8> uplinks{};  // The device's own uplink, then those of the switches above it.

  bool operator==(const PciLocation&) const = default;
};

// The lowest PCIe node that has both `a` and `b` below it, or zero if only the CPU joins them.
uint32_t common_ancestor(const PciLocation& a, const PciLocation& b);
PathKind pcie_path_between(const PciLocation& a, const PciLocation& b);

struct Gpu {
  PciLocation location;
  std::array<Edge, 16> nvlinks{};  // Direct links to other GPUs.
  float nvswitch_bandwidth = 0;
  uint32_t architecture = 0;  // 90 for compute capability 9.0. Zero if unknown.
  // Nonzero if no NVLink is listed, but nothing has said that the GPU has none.
  uint32_t may_have_unlisted_nvlinks = 0;

  [[nodiscard]] uint32_t node() const { return location.uplinks[0].node; }
  bool operator==(const Gpu&) const = default;
};

// The best path between two GPUs of a host.
PathKind path_between(const Gpu& a, const Gpu& b);
// Whether two GPUs of a host should try P2P: they are within `reach`, or may have unlisted NVLinks.
bool suits_p2p(const Gpu& a, const Gpu& b, PcieReach reach);
// How far P2P pays on this machine, as NCCL has it. A processor's root complex forwards it so
// slowly that host memory is faster, unless it is AMD's and carries only one pair's traffic.
PcieReach default_p2p_reach(int ranks_on_host);

struct Nic {
  std::string name;  // For an RDMA port, such as "mlx5_0:1".
  PciLocation location;
  float bandwidth = 0;  // Zero if unknown.
  bool is_rdma = false;
};

// The most RDMA ports that one rank uses at once for a peer.
inline constexpr int kMostPortsUsed = 4;

struct Machine {
  std::vector<Gpu> gpus;
  std::vector<Nic> nics;
  std::map<int, std::vector<int>> cores;  // By NUMA node.

  // The GPU with this PCI bus id. One that the machine does not list is assumed to be attached
  // directly to the CPU.
  [[nodiscard]] Gpu gpu_at(std::string_view bus_id) const;

  // The machine's fastest NICs (only RDMA ones, if it has any), from the nearest to `gpu` to the
  // farthest. GPUs with several equally near NICs get different ones first.
  [[nodiscard]] std::vector<const Nic*> nics_for(const Gpu& gpu) const;
  // How many of the first of nics_for() the GPU uses at once: its share of the RDMA ports, as far
  // as they are equally near. At least 1.
  [[nodiscard]] int nics_used_by(const Gpu& gpu) const;
};

}  // namespace mycoll
