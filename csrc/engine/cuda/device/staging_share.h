#pragma once

#include <cstdint>

#include "base/group_ranks.h"
#include "base/settings.h"

namespace mycoll {

// A group's share of the process's staging memory on one GPU, as the number of thread blocks that
// its inboxes have lanes for. That memory cannot be released while idle, so the share halves for
// every few groups that already hold one. The sum of all shares is then bounded, apart from a
// minimum of one block each.
class StagingShare {
 public:
  // Holds a share until destroyed. Settings::max_ctas is the share of a process's first groups.
  StagingShare(int device, const GroupRanks& members, const Settings& settings);
  ~StagingShare();
  StagingShare(const StagingShare&) = delete;
  StagingShare& operator=(const StagingShare&) = delete;

  [[nodiscard]] uint32_t blocks() const { return blocks_; }

 private:
  int device_;
  bool is_counted_;
  uint32_t blocks_;
};

}  // namespace mycoll
