#include "engine/cuda/device/staging_share.h"

#include <algorithm>
#include <atomic>

#include "base/log.h"

namespace mycoll {
namespace {

constexpr uint32_t kGroupsPerHalving = 16;

std::atomic<uint32_t> holders = 0;

}  // namespace

// A group of one rank is not counted: it has no peers, and so hardly ever allocates an inbox.
StagingShare::StagingShare(const GroupRanks& members, const Settings& settings)
    : is_counted_(members.ranks > 1), blocks_(settings.max_ctas) {
  if (!is_counted_) return;
  const uint32_t full_blocks = blocks_;
  blocks_ = std::max(full_blocks >> std::min(holders++ / kGroupsPerHalving, 31U), 1U);
  if (blocks_ < full_blocks && members.rank == 0) {
    settings.log.warn(concat(kGroupsPerHalving,
                             " groups of this process already use CUDA, so further ones get fewer "
                             "thread blocks and less memory; destroy unused groups to avoid that"));
  }
}

StagingShare::~StagingShare() {
  if (is_counted_) --holders;
}

}  // namespace mycoll
