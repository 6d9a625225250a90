// GPU memory that peers can map. torch's caching allocator asks for it in segments.
#pragma once

#include <memory>

#include "engine/call.h"
#include "engine/cuda/zero_copy/allocator_api.h"
#include "net/local/device_chunk.h"

namespace mycoll {

// The allocator's segment that holds all of `span`, or null if there is none. Thread-safe.
std::shared_ptr<const DeviceChunk> segment_with(const Span& span);

}  // namespace mycoll
