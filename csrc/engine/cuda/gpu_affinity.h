#pragma once

#include <vector>

#include "net/remote/rdma.h"
#include "topo/rank_topology.h"

namespace mycoll {

// What is near a rank's GPU.
struct Surroundings {
  // Only `ports` count as the machine's RDMA ports, since settings may have struck out others.
  Surroundings(Machine machine, const Gpu& gpu, const RdmaPorts& ports);

  Seat seat;
  std::vector<PortPath> port_paths;
  std::vector<int> cores;

  [[nodiscard]] int numa_node() const { return seat.gpu.spot.numa_node; }
};

}  // namespace mycoll
