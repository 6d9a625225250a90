// The GPU's half of GPUDirect RDMA. The device's context must be current.
#pragma once

#include "net/remote/transport.h"
#include "os/cuda_api.h"
#include "os/fd.h"

namespace mycoll {

// GPU memory in a form that a network card can register.
class ExportedMemory {
 public:
  // Throws an Error if the GPU does not let other devices at its memory.
  ExportedMemory(int device, size_t bytes);

  [[nodiscard]] DeviceMemory describe() const;

 private:
  cuda::DeviceBuffer buffer_;
  Fd dma_buf_;
  bool needs_flush_;
};

}  // namespace mycoll
