#pragma once

#include "engine/cuda/device/kernel_library.h"
#include "engine/cuda/device/sm_budget.h"
#include "engine/cuda/device/stream_pool.h"

namespace mycoll {

// What all of a process's groups on one GPU share. It is made before the first of our kernels runs
// there, and lasts as long as the process.
struct SharedDevice {
  // The device's context must be current.
  static SharedDevice& of(int device);
  explicit SharedDevice(int device);

  // Makes the streams that the pool lacks, unless a kernel of ours might make that wait for a peer.
  void fill_streams_if_idle();

  cuda::Context context;
  SmBudget budget;
  StreamPool streams;
};

}  // namespace mycoll
