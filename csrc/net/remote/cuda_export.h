// The GPU's half of GPUDirect RDMA. The device's context must be current.
#pragma once

#include "net/remote/transport.h"
#include "os/cuda_api.h"
#include "os/fd.h"

namespace mycoll {

// Owns GPU memory in a form that a NIC can register.
class ExportedMemory {
 public:
  // Allocates at least `bytes` bytes. Throws an Error if the GPU has no GPUDirect RDMA.
  ExportedMemory(int device, size_t bytes);

  // The memory as a transport needs it, with DeviceMemory::ports left empty.
  [[nodiscard]] DeviceMemory describe() const;

 private:
  cuda::DeviceBuffer buffer_;
  Fd dma_buf_;
  bool needs_flush_;
};

}  // namespace mycoll
