// GPU memory that peers can map. torch's caching allocator asks for it in segments.
#pragma once

#include <memory>

#include "engine/call.h"
#include "net/local/device_chunk.h"

// As torch.cuda.memory.CUDAPluggableAllocator takes them. Null means that there is no memory.
extern "C" void* mycoll_allocate(size_t bytes, int device, cudaStream_t stream) noexcept;
extern "C" void mycoll_free(void* data, size_t bytes, int device, cudaStream_t stream) noexcept;

namespace mycoll {

// Null unless all of `span` lies in one segment.
std::shared_ptr<const DeviceChunk> segment_with(const Span& span);

}  // namespace mycoll
