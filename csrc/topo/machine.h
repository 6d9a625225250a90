// How a host's GPUs and network cards are wired, as probed or read from a file.
//
// Bandwidths are usable gigabytes a second, in each direction.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace mycoll {

// From best to worst. Ranks with CPU tensors count as sharing a device.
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

// A link, by the node at one of its ends. Lists of them end at the first that is zero.
struct Edge {
  uint32_t node = 0;
  float bandwidth = 0;

  bool operator==(const Edge&) const = default;
};

// Stands for a bus id or a port's name. Never zero.
uint32_t node_for(std::string_view name);

// A place in the PCIe tree.
struct PciLocation {
  int32_t numa_node = -1;
  std::array<Edge, 8> uplinks{};  // The device's own, and then those of the switches above it.

  bool operator==(const PciLocation&) const = default;
};

// The lowest node that has both below it, or zero if only the processor joins them.
uint32_t meeting_point(const PciLocation& a, const PciLocation& b);
PathKind pcie_path_between(const PciLocation& a, const PciLocation& b);

struct Gpu {
  PciLocation location;
  std::array<Edge, 16> nvlinks{};  // Straight to other GPUs.
  float nvswitch_bandwidth = 0;
  uint32_t architecture = 0;  // 90 for compute capability 9.0. Zero if unknown.

  [[nodiscard]] uint32_t node() const { return location.uplinks[0].node; }
  bool operator==(const Gpu&) const = default;
};

struct Nic {
  std::string name;  // Of an RDMA port as in "mlx5_0:1".
  PciLocation location;
  float bandwidth = 0;  // Zero if unknown.
  bool is_rdma = false;
};

struct Machine {
  std::vector<Gpu> gpus;
  std::vector<Nic> nics;
  std::map<int, std::vector<int>> cores;  // By NUMA node.

  // One that the machine does not list is taken to hang from the processor.
  [[nodiscard]] Gpu gpu_at(std::string_view bus_id) const;

  // The fastest kind of NIC, RDMA if there is any, from the GPU's own to the farthest. GPUs that
  // have several equally near get different ones.
  [[nodiscard]] std::vector<const Nic*> nics_for(const Gpu& gpu) const;
};

}  // namespace mycoll
