#pragma once

#include <type_traits>

#include "topo/machine.h"

namespace mycoll {

// A rank's GPU and NIC, and their locations in its machine. Ranks exchange this struct as raw
// bytes, and each then derives the same plans, although a container may show it no GPU but its own.
struct RankTopology {
  Gpu gpu;  // All zero for CPU tensors.
  PciLocation nic_location;
  Edge nic;
  uint32_t has_rdma = 0;
  uint32_t local_peers_without_p2p = 0;  // A bit for each local rank with which P2P failed.

  bool operator==(const RankTopology&) const = default;
};
static_assert(std::is_trivially_copyable_v<RankTopology>);

// The topology of a rank that uses `gpu`, with the first NIC of Machine::nics_for(). That stands
// for all that the GPU uses, and has their bandwidth.
inline RankTopology gpu_rank_topology(const Machine& machine, const Gpu& gpu) {
  RankTopology rank_topology;
  rank_topology.gpu = gpu;
  if (const std::vector<const Nic*> nics = machine.nics_for(gpu); !nics.empty()) {
    rank_topology.nic_location = nics[0]->location;
    rank_topology.nic = {node_for(nics[0]->name),
                         nics[0]->bandwidth * static_cast<float>(machine.nics_used_by(gpu))};
    rank_topology.has_rdma = nics[0]->is_rdma ? 1 : 0;
  }
  return rank_topology;
}

// The topology of a rank with CPU tensors, which may run on any core. A host's RDMA ports are
// assigned to its ranks round-robin.
inline RankTopology cpu_rank_topology(int local_rank, int rdma_ports) {
  RankTopology rank_topology;
  if (rdma_ports == 0) return rank_topology;
  rank_topology.nic.node = 1 + local_rank % rdma_ports;
  rank_topology.has_rdma = 1;
  return rank_topology;
}

}  // namespace mycoll
