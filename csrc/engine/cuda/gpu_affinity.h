#pragma once

#include <vector>

#include "net/rdma_ports.h"
#include "topo/rank_topology.h"

namespace mycoll {

// What is near a rank's GPU.
struct GpuAffinity {
  // Only `ports` count as the machine's RDMA ports, since settings may have struck out others.
  GpuAffinity(Machine machine, const Gpu& gpu, const RdmaPorts& ports);

  RankTopology rank_topology;
  std::vector<PortPath> port_paths;
  std::vector<int> cores;

  [[nodiscard]] int numa_node() const { return rank_topology.gpu.location.numa_node; }
};

}  // namespace mycoll
