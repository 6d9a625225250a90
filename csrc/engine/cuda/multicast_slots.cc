#include "engine/cuda/multicast_slots.h"

#include "net/local/shared_per_rank.h"
#include "os/numa.h"

namespace mycoll {

MulticastSlots::MulticastSlots(GroupContext& context, const LinkLayout& layout, int numa_node,
                               const WaitPolicy& wait_policy) {
  const size_t bytes = layout.multicast_slot(layout.lanes, 0);
  const Fd own = create_shared_memory_on(numa_node, bytes);
  for (const auto& [rank, mapping] : exchange_memory(context.group(), context.local_peers(),
                                                     Topic::kMulticast, own, bytes, wait_policy)) {
    by_rank_.try_emplace(rank, mapping.share(), bytes);
  }
}

}  // namespace mycoll
