// The choices behind a call: its algorithm, its plan, and how its parts are sliced. They are pure
// functions of values that all ranks share, so ranks agree on them without talking.
#pragma once

#include <cstdint>
#include <optional>

#include "base/part.h"
#include "sched/plan.h"

namespace mycoll {

// An executor's links and thresholds.
struct Policy {
  std::optional<Algorithm> forced;
  uint64_t one_shot_limit = 0;  // The most bytes that a one-shot may make one rank move.
  uint32_t lanes = 1;
  uint32_t slot_bytes = 0;
  uint32_t min_slice = 0;
  uint32_t ll_payload_bytes = 0;     // Zero where there is no LL.
  uint64_t ll_limit = 0;             // The largest part that travels by LL,
  uint64_t all_reduce_ll_limit = 0;  // and the same for all_reduce, whose LL passes cost less.
};

bool has_form(Algorithm algorithm, Collective collective, const Hosts& hosts);

// `bytes` is the size of an in-place call's buffer, and is ignored for other calls.
Algorithm choose_algorithm(const Policy& policy, Collective collective, const Hosts& hosts,
                           uint64_t bytes);

// Each channel has its own plan, and a share of the lanes.
int channels_of(Algorithm algorithm, const Hosts& hosts);

// The algorithm must have a form of the collective.
Plan make_plan(const PlanRequest& request);

// `widening` is how many times larger than its input the plan's largest message is.
Part slice_part(const Policy& policy, Collective collective, std::byte* data, uint64_t bytes,
                uint32_t widening);

// The slot size at which one slot from each peer fills at most `staging_bytes`.
uint32_t slot_bytes_for(int ranks, uint32_t staging_bytes, uint32_t limit);
// The same where a group crosses the network, on which small messages cost more.
uint32_t network_slot_bytes(int ranks, uint32_t limit);

}  // namespace mycoll
