// GPU memory that peers can map, for callers without CUDA's headers.
#pragma once

#include <cstddef>
#include <optional>

// Allocates a segment, for torch.cuda.memory.CUDAPluggableAllocator. Returns null on failure.
extern "C" void* mycoll_allocate(size_t bytes, int device, void* stream) noexcept;
// Waits for the device to be idle, and then frees a segment from mycoll_allocate().
extern "C" void mycoll_free(void* data, size_t bytes, int device, void* stream) noexcept;

namespace mycoll {

// The GPU of the segment that begins at `data`. Empty if there is none.
std::optional<int> device_of_segment(const void* data);

}  // namespace mycoll
