#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/layout/link_layout.h"
#include "sched/plan.h"

namespace mycoll {

// Runs all ranks' plans for a collective on symbols instead of data, and describes the first flaw
// that it finds. `plans` are indexed by rank.
//
// An empty result means: nothing deadlocks with `depth` slots per link, even if each stage waits
// for all its links at once; both ends of a link agree on every message; every output holds each
// contribution exactly once, rounded once, and summed in the same order on all ranks; and no input
// is read after an in-place call has overwritten it. If the plans' algorithm claims to be
// reproducible, the order of the sum is the pairwise tree over the ranks. `depth` is at most
// kSlotDepth.
std::optional<std::string> find_flaw(Collective collective, int root, std::span<const Plan> plans,
                                     uint32_t depth = kSlotDepth);

}  // namespace mycoll
