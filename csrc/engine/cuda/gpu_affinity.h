#pragma once

#include <vector>

#include "net/rdma_ports.h"
#include "topo/rank_topology.h"

namespace mycoll {

// The NICs and cores that are near a rank's GPU.
struct GpuAffinity {
  // `ports` replace the machine's own list of RDMA ports, since settings may have excluded some.
  GpuAffinity(Machine machine, const Gpu& gpu, const RdmaPorts& ports);

  RankTopology rank_topology;
  std::vector<PortPath> port_paths;  // The fastest usable RDMA ports, nearest first.
  std::vector<int> cores;            // The cores of the GPU's NUMA node.

  [[nodiscard]] int numa_node() const { return rank_topology.gpu.location.numa_node; }
};

}  // namespace mycoll
