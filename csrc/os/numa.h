// Keeps threads and memory on the NUMA node of a device. These calls are only hints: they do
// nothing if a container denies them.
#pragma once

#include <cstddef>
#include <span>

#include "os/fd.h"

namespace mycoll {

// Asks for a range to be allocated on `node`. The range must be whole pages that have not been
// touched yet. Does nothing for a negative node.
void prefer_numa_node(std::byte* data, size_t bytes, int node);
// As create_shared_memory(), for memory that prefers `node`.
Fd create_shared_memory_on(int node, size_t bytes);

// Confines this thread to those of `cores` that the process may use, unless there are none.
void keep_thread_on(std::span<const int> cores);

}  // namespace mycoll
