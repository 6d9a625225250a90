// The exported functions about GPU memory.

#include <array>

#include "engine/cuda/runtime.h"
#include "engine/cuda/zero_copy/allocator_api.h"
#include "nccl/comm.h"
#include "nccl/errors.h"

namespace mycoll::nccl {

// Calls on this memory can be zero-copy.
MYCOLL_EXPORT(Result, MemAlloc, void** data, size_t bytes) {
  return guarded([&] {
    pointee(data) = nullptr;
    if (bytes == 0) return;
    if (const std::optional<int> device = current_gpu())
      *data = mycoll_allocate(bytes, *device, nullptr);
    if (*data == nullptr)
      throw Refusal(Result::kCudaError, concat("cannot allocate ", bytes, " bytes on a GPU"));
  });
}

MYCOLL_EXPORT(Result, MemFree, void* data) {
  return guarded([&] {
    if (data == nullptr) return;
    const std::optional<int> device = device_of_segment(data);
    require(device.has_value(), "that memory is not from ncclMemAlloc");
    mycoll_free(data, 0, device.value_or(0), nullptr);
  });
}

// Memory from ncclMemAlloc is shared with peers on first use, and other memory cannot be.
MYCOLL_EXPORT(Result, CommRegister, Handle handle, void* data, size_t /*bytes*/,
              void** registration) {
  return guarded([&] {
    Comm::of(handle);
    pointee(registration) = data;
  });
}

MYCOLL_EXPORT(Result, CommDeregister, Handle handle, void* /*registration*/) {
  return guarded([&] { Comm::of(handle); });
}

MYCOLL_EXPORT(Result, CommMemStats, Handle handle, int which, uint64_t* value) {
  return guarded([&] {
    const std::shared_ptr<Comm> comm = Comm::of(handle);
    const CudaMemory memory = comm->engine().cuda_memory();
    const std::array values{memory.suspendable, uint64_t{comm->engine().is_suspended()},
                            memory.persistent, memory.total()};
    require(which >= 0 && which < std::ssize(values), "there is no memory statistic ", which);
    pointee(value) = values.at(which);
  });
}

}  // namespace mycoll::nccl
