#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "topo/machine.h"
#include "topo/probe/pci.h"

namespace mycoll {

inline constexpr int kUnknownNumaNode = -1;
inline constexpr int kMaxNvLinks = 64;

// All that is known of a host: its NUMA nodes, the PCIe tree below each, and the GPUs and NICs in
// that tree, with their names. Reports show it, and the scheduler gets it reduced to a Machine.
struct Inventory {
  // What a device or switch hangs from: a NUMA node's id, or a PCI node's bus id.
  using Parent = std::variant<int, std::string>;
  template <class Value>
  using ByBusId = std::map<std::string, Value, BusIdOrder>;

  // A node of the PCIe tree: a device, or a whole switch under its upstream port's bus id.
  struct PciNode {
    Parent parent;
    PcieLink link = {};      // To the parent.
    uint32_t pci_class = 0;  // Zero if unknown.
    uint32_t vendor = 0;     // Zero if unknown.
  };

  // All of a GPU's links to one GPU or NVSwitch.
  struct NvLink {
    std::string target;  // A bus id. Empty for NVSwitches whose addresses are hidden.
    int count = 0;
    bool to_switch = false;
  };

  struct Gpu {
    std::string name;
    int architecture = 0;  // 90 for compute capability 9.0. Zero if unknown.
    std::string uuid;
    std::optional<int> cuda_index;
    std::vector<NvLink> nvlinks;
    bool lacks_nvlinks = false;  // NVML has said so. `nvlinks` can also be empty for want of facts.

    // Counts `links` in with the others that have the same target.
    void add(const NvLink& links);
    // GB/s of one NVLink in each direction.
    [[nodiscard]] float nvlink_bandwidth() const { return architecture >= 100 ? 40 : 20; }
  };

  // One port of a verbs device, or one network interface.
  struct Nic {
    Parent parent;
    std::string name;
    int port = 0;          // The verbs port, from 1. Zero for a network interface.
    int64_t megabits = 0;  // A second. Zero if unknown.
  };

  std::map<int, std::vector<int>> cores;  // By NUMA node. Has every node that is a Parent.
  ByBusId<PciNode> pci_nodes;             // Has every GPU, and every bus id that is a Parent.
  ByBusId<Gpu> gpus;
  std::vector<Nic> nics;
  std::string file;  // The topology file that this was read from or merged with, if any.
  bool is_probed = false;

  // Adds a GPU unless it is listed, and returns it. If the PCIe tree lacks the GPU, it hangs
  // directly from default_numa_node().
  Gpu& add_gpu(const std::string& bus_id);
  // The NUMA node to assume for a device that reports none: the only one with cores, or else
  // kUnknownNumaNode.
  [[nodiscard]] int default_numa_node() const;

  // Sorts the NICs and NVLinks, so that equal wiring gives equal lists. Makes direct NVLinks
  // mutual, at the lower count if their ends disagree, and drops those to a GPU that is not listed.
  void normalise();
  // Removes the PCI and NUMA nodes that lead to no GPU, NIC or core.
  void prune();

  [[nodiscard]] Machine machine() const;
};

}  // namespace mycoll
