// Which of a coalesced call's collectives share a kernel. Small ones then run side by side, on
// different lanes, and so cost one launch and one round of latency together.
#pragma once

#include <span>

#include "engine/planner.h"

namespace mycoll {

// Starts each collective on the lane after those of the one before. That goes by the group's
// earlier calls alone, so ranks meet there even if they fuse differently or disagree on this call.
class LaneCursor {
 public:
  void place(const Call& call, Job& job);

 private:
  uint32_t next_ = 0;
};

// How many of the leading calls, and at least one, go into a kernel with `room` for its jobs.
size_t coalescible_count(std::span<const Call> calls, std::span<const Job> jobs, size_t room);

}  // namespace mycoll
