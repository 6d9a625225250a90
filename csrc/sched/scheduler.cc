#include "sched/scheduler.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/link_layout.h"
#include "sched/algorithms.h"

namespace mycoll {
namespace {

// A slot must hold one granule of the type that widens most.
constexpr uint32_t kMinSlotBytes = 4 * kSlotGranule;

}  // namespace

Algorithm choose_algorithm(const Policy& policy, Collective collective, int ranks, uint64_t bytes) {
  if (policy.forced) return *policy.forced;
  if (!is_in_place(collective) || bytes * (ranks - 1) <= policy.one_shot_limit) {
    return Algorithm::kOneShot;
  }
  // Between two ranks, a rooted one-shot already moves each byte just once.
  return ranks == 2 && has_root(collective) ? Algorithm::kOneShot : Algorithm::kTwoShot;
}

Plan make_plan(const PlanRequest& request) {
  std::optional<Plan> plan;
  if (request.ranks > 1 && request.algorithm == Algorithm::kTwoShot) plan = plan_two_shot(request);
  if (request.ranks > 1 && request.algorithm == Algorithm::kRing) plan = plan_ring(request);
  if (!plan) return plan_one_shot(request);
  plan->algorithm = request.algorithm;
  return std::move(*plan);
}

Part slice_part(const Policy& policy, Collective collective, std::byte* data, uint64_t bytes,
                uint32_t widening) {
  const uint64_t ll_limit =
      collective == Collective::kAllReduce ? policy.all_reduce_ll_limit : policy.ll_limit;
  const bool use_ll = policy.ll_payload_bytes > 0 && bytes <= ll_limit && widening == 1;
  const uint64_t capacity = use_ll ? policy.ll_payload_bytes : policy.slot_bytes / widening;
  // Spread the part over all lanes, in as few passes as the slots allow, and evenly.
  const uint64_t passes = std::max<uint64_t>(ceil_div(bytes, capacity * policy.lanes), 1);
  const uint64_t even =
      std::max<uint64_t>(ceil_div(bytes, passes * policy.lanes), policy.min_slice);
  const uint64_t slice = std::min(round_up<uint64_t>(even, kSlotGranule), capacity);
  return {data, bytes, static_cast<uint32_t>(slice), use_ll ? Protocol::kLl : Protocol::kSimple};
}

uint32_t slot_bytes_for(int ranks, uint32_t staging_bytes, uint32_t limit) {
  const uint32_t share = staging_bytes / static_cast<uint32_t>(std::max(ranks - 1, 1));
  return std::max(std::bit_floor(std::min(share, limit)), kMinSlotBytes);
}

}  // namespace mycoll
