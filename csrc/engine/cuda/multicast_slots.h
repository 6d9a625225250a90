#pragma once

#include <map>

#include "base/layout/link_layout.h"
#include "engine/group_context.h"
#include "os/cuda_api.h"

namespace mycoll {

// Pinned host memory in which a rank puts a slice once for all its peers to read, where their links
// would need a copy each. Headers and credits still travel by the links.
class MulticastSlots {
 public:
  // Allocates this rank's slots on `numa_node`, and maps those of the host's other ranks. They must
  // all call this with the same layout.
  MulticastSlots(GroupContext& context, const LinkLayout& layout, int numa_node,
                 const WaitPolicy& wait_policy);

  // The device address to which LinkLayout::multicast_slot() is relative.
  [[nodiscard]] std::byte* of(int rank) const {
    return static_cast<std::byte*>(by_rank_.at(rank).on_device());
  }

 private:
  std::map<int, cuda::Pinned> by_rank_;
};

}  // namespace mycoll
