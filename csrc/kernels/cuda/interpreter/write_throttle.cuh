// Limits how many of a group's workers write over PCIe at once; see JobHeader::writers.
//
// Stores that the link cannot take back up into the GPU's crossbar. There they hold up our own
// reads from the link, and the memory accesses of every other kernel.
#pragma once

#include "kernels/cuda/protocols.cuh"

namespace mycoll::device {

// Takes a ticket, and waits until fewer than `writers` earlier ones are still in use, or the group
// has been stopped. The worker's ports must be open, so that no ticket is held while waiting for a
// peer. All its threads must call this together.
__device__ __forceinline__ void begin_writing(const LaunchHeader& launch, uint32_t writers) {
  if (threadIdx.x == 0) {
    const uint32_t ticket = atomicAdd(&launch.group->write_tickets, 1);
    const volatile uint32_t& returned = launch.group->write_tickets_returned;
    while (static_cast<int32_t>(ticket - returned - writers) >= 0 && !load_stopped(launch))
      continue;
  }
  sync_worker();
}

// Returns the ticket. To be called after the fences, which last until the link has taken the data.
__device__ __forceinline__ void end_writing(const LaunchHeader& launch) {
  __syncwarp();
  if (threadIdx.x == 0) atomicAdd(&launch.group->write_tickets_returned, 1);
}

}  // namespace mycoll::device
