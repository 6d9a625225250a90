#pragma once

#include <cstdint>

#include "base/group_ranks.h"

namespace mycoll {

// For how many blocks a group gets staging memory on the GPU. Unlike the CPU's, that memory cannot
// be released while idle, so the share halves with every few groups that already hold one. Their
// sum is then bounded, but for a block each.
class StagingShare {
 public:
  StagingShare(const GroupRanks& members, uint32_t full_blocks);
  ~StagingShare();
  StagingShare(const StagingShare&) = delete;
  StagingShare& operator=(const StagingShare&) = delete;

  [[nodiscard]] uint32_t blocks() const { return blocks_; }

 private:
  bool is_counted_;
  uint32_t blocks_;
};

}  // namespace mycoll
