#pragma once

#include <type_traits>

#include "topo/machine.h"

namespace mycoll {

// Where a rank sits in its machine. Ranks exchange these as they are, and each then derives the
// same plans from them, although a container may show it no GPU but its own.
struct Seat {
  Gpu gpu;  // All zero for CPU tensors.
  Spot nic_spot;
  Edge nic;
  uint32_t has_rdma = 0;
  uint32_t mates_without_p2p = 0;  // A bit for each place on the host.

  bool operator==(const Seat&) const = default;
};
static_assert(std::is_trivially_copyable_v<Seat>);

inline Seat seat_at(const Machine& machine, const Gpu& gpu) {
  Seat seat;
  seat.gpu = gpu;
  if (const std::vector<const Nic*> nics = machine.nics_for(gpu); !nics.empty()) {
    seat.nic_spot = nics[0]->spot;
    seat.nic = {node_for(nics[0]->name), nics[0]->bandwidth};
    seat.has_rdma = nics[0]->is_rdma ? 1 : 0;
  }
  return seat;
}

// For a rank with CPU tensors, which may run on any core. A host's ranks take its ports in turn.
inline Seat cpu_seat(int place, int rdma_ports) {
  Seat seat;
  if (rdma_ports == 0) return seat;
  seat.nic.node = 1 + place % rdma_ports;
  seat.has_rdma = 1;
  return seat;
}

}  // namespace mycoll
