#include "sched/scheduler.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/link_layout.h"
#include "sched/algorithms.h"

namespace mycoll {
namespace {

// A slot must hold one granule of the type that widens most.
constexpr uint32_t kMinSlotBytes = 4 * kSlotGranule;

// Up to this many ranks, a connection to each peer takes no more sockets than trees and rails.
constexpr int kMostRanksWiredDirectly = 4;

constexpr int kMostChannels = 4;

// A tree saves hops for every further host, but each of its passes waits for a whole round trip.
constexpr uint64_t kTreeBytesPerHost = 64 << 10;
constexpr uint64_t kMostTreeBytes = 4 << 20;

Algorithm choose_direct(const Policy& policy, Collective collective, int ranks, uint64_t bytes) {
  if (!is_in_place(collective) || bytes * (ranks - 1) <= policy.one_shot_limit) {
    return Algorithm::kOneShot;
  }
  // Between two ranks, a rooted one-shot already moves each byte just once.
  return ranks == 2 && has_root(collective) ? Algorithm::kOneShot : Algorithm::kTwoShot;
}

Algorithm choose_across_hosts(const Policy& policy, Collective collective, const Hosts& hosts,
                              uint64_t bytes) {
  // A second shot would save arithmetic, but no traffic.
  if (hosts.ranks() == 2) return Algorithm::kOneShot;
  if (hosts.ranks() <= kMostRanksWiredDirectly) {
    const Algorithm direct = choose_direct(policy, collective, hosts.ranks(), bytes);
    const bool is_small = is_in_place(collective) && direct == Algorithm::kOneShot;
    if (is_small || hosts.most() == 1) return direct;
  }
  const uint64_t tree_limit = std::min(kTreeBytesPerHost * (hosts.count() - 1), kMostTreeBytes);
  if (collective == Collective::kBarrier || (is_in_place(collective) && bytes <= tree_limit)) {
    return Algorithm::kTree;
  }
  return has_form(Algorithm::kHierarchical, collective, hosts) ? Algorithm::kHierarchical
                                                               : Algorithm::kOneShot;
}

}  // namespace

bool has_form(Algorithm algorithm, Collective collective, const Hosts& hosts) {
  if (algorithm == Algorithm::kOneShot) return true;
  if (hosts.ranks() == 1) return false;
  if (algorithm == Algorithm::kTree) return is_in_place(collective);
  if (collective == Collective::kBarrier) return false;
  if (algorithm == Algorithm::kTwoShot) return is_in_place(collective);
  if (algorithm == Algorithm::kHierarchical && hosts.count() == 1) return false;
  return is_in_place(collective) || collective == Collective::kAllGather ||
         collective == Collective::kReduceScatter;
}

Algorithm choose_algorithm(const Policy& policy, Collective collective, const Hosts& hosts,
                           uint64_t bytes) {
  if (policy.forced && has_form(*policy.forced, collective, hosts)) return *policy.forced;
  if (hosts.count() > 1) return choose_across_hosts(policy, collective, hosts, bytes);
  return choose_direct(policy, collective, hosts.ranks(), bytes);
}

int channels_of(Algorithm algorithm, const Hosts& hosts) {
  const bool crosses_hosts = algorithm == Algorithm::kRing && hosts.count() > 1;
  return crosses_hosts ? std::min(hosts.fewest(), kMostChannels) : 1;
}

Plan make_plan(const PlanRequest& request) {
  constexpr std::array kPlanners{plan_one_shot, plan_two_shot, plan_ring, plan_tree,
                                 plan_hierarchical};
  static_assert(kPlanners.size() == kAlgorithms.size());
  Plan plan = kPlanners.at(static_cast<size_t>(request.algorithm))(request);
  plan.algorithm = request.algorithm;
  return plan;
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

uint32_t network_slot_bytes(int ranks, uint32_t limit) {
  return std::max(slot_bytes_for(ranks, 16 * limit, limit), limit / 4);
}

}  // namespace mycoll
