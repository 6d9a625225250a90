// Keeps threads and memory near a device. Both are hints, which a container may deny.
#pragma once

#include <cstddef>
#include <span>

namespace mycoll {

// For whole pages that have not been touched yet. Does nothing for a negative node.
void prefer_numa_node(std::byte* data, size_t bytes, int node);

// Confines this thread to those of `cores` that the process may use, unless there are none.
void keep_thread_on(std::span<const int> cores);

}  // namespace mycoll
