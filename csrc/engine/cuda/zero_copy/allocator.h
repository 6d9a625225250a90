// GPU memory that peers can map. torch's caching allocator asks for it in segments.
#pragma once

#include <memory>

#include "engine/call.h"
#include "net/local/device_chunk.h"

// Allocates a segment, for torch.cuda.memory.CUDAPluggableAllocator. Returns null on failure.
extern "C" void* mycoll_allocate(size_t bytes, int device, cudaStream_t stream) noexcept;
// Waits for the device to be idle, and then frees a segment from mycoll_allocate().
extern "C" void mycoll_free(void* data, size_t bytes, int device, cudaStream_t stream) noexcept;

namespace mycoll {

// The allocator's segment that holds all of `span`, or null if there is none. Thread-safe.
std::shared_ptr<const DeviceChunk> segment_with(const Span& span);

}  // namespace mycoll
