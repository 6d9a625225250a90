#include "os/numa.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bitset>

#include "os/shared_memory.h"

namespace mycoll {

// Calls mbind directly, since libnuma would be a dependency for this one call.
void prefer_numa_node(std::byte* data, size_t bytes, int node) {
  std::bitset<1024> nodes;
  if (node < 0 || static_cast<size_t>(node) >= nodes.size()) return;
  nodes.set(node);
  syscall(SYS_mbind, data, bytes, MPOL_PREFERRED, &nodes, nodes.size() + 1, 0);
}

// The policy belongs to the memfd, and so outlasts the temporary mapping.
Fd create_shared_memory_on(int node, size_t bytes) {
  Fd memory = create_shared_memory(bytes);
  prefer_numa_node(Mapping(memory, bytes).data(), bytes, node);
  return memory;
}

void keep_thread_on(std::span<const int> cores) {
  cpu_set_t allowed{};
  if (sched_getaffinity(getpid(), sizeof(allowed), &allowed) != 0) return;
  cpu_set_t near{};
  for (const int core : cores) {
    if (CPU_ISSET(core, &allowed)) CPU_SET(core, &near);
  }
  if (CPU_COUNT(&near) > 0) sched_setaffinity(0, sizeof(near), &near);
}

}  // namespace mycoll
