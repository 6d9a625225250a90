// Decides which collectives of a coalesced call share a kernel. Small ones then run side by side,
// on different lanes, and so cost one launch and one round of latency together.
#pragma once

#include <span>

#include "engine/planner.h"

namespace mycoll {

// Starts each collective on the lane after those that the previous one used. That lane depends only
// on the group's earlier calls, so ranks meet on it even if they coalesce differently or disagree
// on this call.
class LaneCursor {
 public:
  // Sets `job.first_lane`, and moves past the lanes that the job uses.
  void assign(const Call& call, Job& job);

 private:
  uint32_t next_ = 0;
};

// How many of the leading calls can share one kernel whose program has `room` bytes; at least one.
// `jobs[i]` is the job of `calls[i]`.
size_t coalescible_count(std::span<const Call> calls, std::span<const Job> jobs, size_t room);

}  // namespace mycoll
