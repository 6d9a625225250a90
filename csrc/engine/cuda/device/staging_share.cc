#include "engine/cuda/device/staging_share.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/log.h"
#include "base/per_process.h"

namespace mycoll {
namespace {

constexpr uint32_t kGroupsPerHalving = 16;

// Adds to the number of the device's groups that hold a share, and returns the old number.
uint32_t add_holders(int device, int change) {
  struct Holders {
    std::mutex mutex;
    std::map<int, int> by_device;
  };
  auto& holders = per_process<Holders>();
  const std::scoped_lock lock(holders.mutex);
  return (holders.by_device[device] += change) - change;
}

}  // namespace

// A group of one rank is not counted: it has no peers, and so hardly ever allocates an inbox.
StagingShare::StagingShare(int device, const GroupRanks& members, const Settings& settings)
    : device_(device), is_counted_(members.ranks > 1), blocks_(settings.max_ctas) {
  if (!is_counted_) return;
  const uint32_t full_blocks = blocks_;
  blocks_ = std::max(full_blocks >> std::min(add_holders(device, 1) / kGroupsPerHalving, 31U), 1U);
  if (blocks_ < full_blocks && members.rank == 0) {
    settings.log.warn(
        concat(kGroupsPerHalving,
               " groups of this process already use this GPU, so further ones get fewer "
               "thread blocks and less memory; destroy unused groups to avoid that"));
  }
}

StagingShare::~StagingShare() {
  if (is_counted_) add_holders(device_, -1);
}

}  // namespace mycoll
