#include "net/remote/cuda_export.h"

#include "base/error.h"
#include "base/portable.h"

namespace mycoll {
namespace {

using cuda::check;
using cuda::driver;

// A dma-buf export must be page-aligned, and cudaMalloc aligns a multiple of this size to it.
constexpr size_t kGranule = 2 << 20;

int attribute_of(int device, CUdevice_attribute attribute) {
  int value = 0;
  return driver().cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS ? value : 0;
}

// Whether a NIC's writes to GPU memory may still be in flight when their completion is polled. From
// Hopper on they are not, unless the CPU and the GPU have a coherent link, on which the notice to
// the kernel can overtake the data.
bool needs_flush(int device) {
  return attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) < 9 ||
         attribute_of(device, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) !=
             0;
}

}  // namespace

ExportedMemory::ExportedMemory(int device, size_t bytes) : needs_flush_(needs_flush(device)) {
  const bool has_dma_buf = attribute_of(device, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) != 0;
  if (!has_dma_buf && attribute_of(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) == 0) {
    throw Error("this GPU has no GPUDirect RDMA");
  }
  bytes = round_up(bytes, kGranule);
  void* data = nullptr;
  check(cudaMalloc(&data, bytes), "cudaMalloc");
  buffer_.reset(data);

  int number = -1;
  if (has_dma_buf && driver().cuMemGetHandleForAddressRange(
                         &number, bits_as<CUdeviceptr>(data), bytes,
                         CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0) == CUDA_SUCCESS) {
    dma_buf_ = Fd(number);
  }
}

DeviceMemory ExportedMemory::describe() const {
  return {static_cast<std::byte*>(buffer_.get()), dma_buf_.number(), {}, needs_flush_};
}

}  // namespace mycoll
