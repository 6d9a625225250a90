// Which of a coalesced call's collectives share a kernel. Small ones then run side by side, on
// different lanes, and so cost one launch and one round of latency together.
#pragma once

#include <span>

#include "engine/planner.h"

namespace mycoll {

// Sets each job's first lane. It goes by sizes that all ranks know, so they agree on it however
// each then cuts the jobs into kernels.
void spread_over_lanes(std::span<const Call> calls, std::span<Job> jobs);

// How many of the leading calls, and at least one, go into a kernel with `room` for its jobs.
size_t fusable_count(std::span<const Call> calls, std::span<const Job> jobs, size_t room);

}  // namespace mycoll
