#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <optional>
#include <span>

#include "engine/cpu_run.h"

namespace mycoll {

// A collective whose passes are dealt out to lanes, which the driving thread and any helpers claim
// one at a time. All ranks claim in rising order, so however many threads each has, the lowest
// unfinished lane is running on all of them.
class CpuCollective : public std::enable_shared_from_this<CpuCollective> {
 public:
  // `lanes` must stay untouched until the collective is done or abandoned.
  CpuCollective(Job job, std::span<CpuLane> lanes);

  // These are for the thread that drives the group.
  void invite_helpers();
  // Keeps all lanes going at once, to hide the network's latency.
  void claim_all_lanes();
  // As CpuRun::advance.
  bool advance();
  [[nodiscard]] bool is_done() const { return ended_lanes_ == lanes_.size() && !helper_failed_; }
  // Once the group has failed: returns when no helper can touch the buffers any more.
  void abandon();

 private:
  struct Claim {
    CpuLane& lane;
    CpuRun run;
  };

  std::optional<Claim> claim_lane();
  void help();

  Job job_;
  uint32_t stride_;
  std::span<CpuLane> lanes_;  // Those that have a pass.
  std::list<Claim> own_;
  std::atomic<size_t> claimed_lanes_ = 0;
  std::atomic<size_t> ended_lanes_ = 0;
  std::atomic<bool> helper_failed_ = false;
};

}  // namespace mycoll
