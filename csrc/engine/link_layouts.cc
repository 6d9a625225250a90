#include "engine/link_layouts.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

#include "base/layout/launch.h"
#include "sched/executor_caps.h"

namespace mycoll {
namespace {

// Whether a host has so many ranks that its inboxes would take too much memory at their usual size.
bool is_crowded(int ranks_on_host) { return ranks_on_host > 8; }

LinkLayout for_collectives_on_one_host(const Tuning& tuning, int ranks, uint32_t blocks) {
  const uint32_t ll128_slot_bytes =
      ranks <= kMostRanksSpecialised ? tuning.ll128_runs * kSlotGranule * ll128_tiles_per_run(ranks)
                                     : 0;
  return {kProbeBytes, blocks * tuning.cuda_lanes_per_block,
          slot_bytes_for(ranks, tuning.cuda_staging_bytes, tuning.cuda_slot_limit),
          tuning.ll_slot_payload, ll128_slot_bytes};
}

// A message has one link to keep busy, where a collective has all, and so needs larger slots. It
// has a quarter of the lanes, so that several can run side by side. There is no LL128: the two ends
// exchange no topology, so they cannot tell whether their path allows it.
LinkLayout for_messages_on_one_host(const Tuning& tuning, int ranks, uint32_t blocks) {
  const uint32_t staging_bytes = tuning.cuda_message_staging_bytes / (is_crowded(ranks) ? 2 : 1);
  return {kProbeBytes, ceil_div(blocks, 4U) * tuning.cuda_lanes_per_block,
          slot_bytes_for(ranks, staging_bytes, tuning.cuda_message_slot_limit),
          tuning.ll_slot_payload};
}

// Slots do not shrink as the group grows, since a ring's hop needs the same window at any size. The
// LL and LL128 slots serve the links within a host. Their slices must also fit the network's slots.
LinkLayout for_collectives_across_hosts(const Settings& settings, const Hosts& hosts) {
  const Tuning& tuning = settings.tuning;
  LinkLayout layout{kProbeBytes,
                    std::min(tuning.net_cuda_lanes, settings.max_ctas * kMaxWorkersPerBlock),
                    tuning.net_slot_limit / (is_crowded(hosts.max_size()) ? 2 : 1), 0};
  if (hosts.max_size() == 1) return layout;
  layout.ll_payload_bytes = std::min(tuning.net_ll_slot_payload, layout.slot_bytes);
  // As much as a block of the serial kernel moves at once.
  constexpr uint32_t kLl128SlotBytes =
      kBlockThreads * serial_tiles_per_warp(Protocol::kLl128) * kPackBytes;
  if (hosts.max_size() <= kMostRanksSpecialised)
    layout.ll128_slot_bytes = std::min(kLl128SlotBytes, layout.slot_bytes);
  return layout;
}

// Divides the pool among the remote peers, each of which needs an inbox and an outbox. An exchange
// keeps all its links busy at once, so together they still have a window of half the pool. Lanes
// are given up before slots get small, because the proxy pays for each slice.
LinkLayout for_exchanges(const Tuning& tuning, const Hosts& hosts, const LinkLayout& wide) {
  constexpr uint32_t kLeastLanes = 2;
  const auto remote_peers = static_cast<uint32_t>(hosts.ranks() - hosts.min_size());
  const uint32_t box_bytes = tuning.net_pool_bytes / remote_peers / 2;
  if (wide.end() <= box_bytes) return {kProbeBytes, 0, 0, 0};

  const uint32_t lanes = std::clamp(box_bytes / (kSlotDepth * tuning.net_cuda_min_slice),
                                    std::min(kLeastLanes, wide.lanes), wide.lanes);
  const uint32_t for_slots =
      box_bytes - std::min(LinkLayout{kProbeBytes, lanes, 0, 0}.end(), box_bytes);
  const uint32_t slot_bytes = std::min(for_slots / lanes / kSlotDepth, wide.slot_bytes / 2);
  return {kProbeBytes, lanes, std::max(slot_bytes / kSlotGranule, 4U) * kSlotGranule, 0};
}

}  // namespace

LinkLayout cuda_layout(const Settings& settings, const Hosts& hosts, uint32_t blocks, LinkUse use) {
  const Tuning& tuning = settings.tuning;
  if (hosts.count() == 1) {
    if (use == LinkUse::kExchanges) return {kProbeBytes, 0, 0, 0};
    return (use == LinkUse::kMessages ? for_messages_on_one_host : for_collectives_on_one_host)(
        tuning, hosts.ranks(), blocks);
  }
  const LinkLayout wide = for_collectives_across_hosts(settings, hosts);
  if (use == LinkUse::kCollectives) return wide;
  if (use == LinkUse::kExchanges) return for_exchanges(tuning, hosts, wide);
  return {kProbeBytes, ceil_div(wide.lanes, 2U), wide.slot_bytes,
          std::min(wide.ll_payload_bytes, tuning.ll_slot_payload)};
}

LinkUse link_use_for(Collective collective, const Settings& settings, const Hosts& hosts) {
  if (is_point_to_point(collective)) return LinkUse::kMessages;
  const bool names_all_ranks = collective == Collective::kAllToAll ||
                               collective == Collective::kGather ||
                               collective == Collective::kScatter;
  return names_all_ranks && cuda_layout(settings, hosts, 0, LinkUse::kExchanges).lanes > 0
             ? LinkUse::kExchanges
             : LinkUse::kCollectives;
}

bool is_bound_by_pcie(const GroupTopology& topology) {
  if (topology.hosts().count() > 1 || topology.is_tightly_coupled()) return false;
  return topology.ring_bandwidth() <= kFastestPcie;
}

// A power of two, so that all workers get equally many lanes.
uint32_t blocks_for_pcie(double bandwidth, const Tuning& tuning) {
  const auto needed = static_cast<uint32_t>(std::ceil(1e3 * bandwidth / tuning.pcie_block_rate));
  return std::min(std::bit_ceil(std::max(needed, 2U)),
                  ceil_div(tuning.pcie_lanes, kMaxWorkersPerBlock));
}

bool has_only_host_memory(const GroupTopology& topology) {
  const int ranks = topology.hosts().ranks();
  if (!is_bound_by_pcie(topology) || ranks > kMaxLaunchPeers) return false;
  const uint64_t everyone = (uint64_t{1} << ranks) - 1;
  return std::ranges::all_of(std::views::iota(0, ranks), [&](int rank) {
    const uint32_t others = topology.rank_topology(rank).local_peers_without_p2p;
    return ((others | 1U << rank) & everyone) == everyone;
  });
}

// A job numbers its multicasts from zero, and so must not be cut into several kernels.
bool suits_multicast(const GroupTopology& topology, const Tuning& tuning) {
  const int ranks = topology.hosts().ranks();
  return ranks > 2 && tuning.cuda_specialise != 0 &&
         !may_cut_plans(ranks, tuning.cuda_argument_limit) && has_only_host_memory(topology);
}

LinkLayout fitted_to(const GroupTopology& topology, LinkLayout layout, const Tuning& tuning) {
  if (is_bound_by_pcie(topology)) {  // Fewer lanes with larger slots, for a few blocks.
    const uint32_t lanes = std::min(layout.lanes, tuning.pcie_lanes);
    const uint32_t room = layout.slot_bytes * std::bit_floor(layout.lanes / lanes);
    return {layout.begin, lanes, std::min(room, tuning.pcie_slot_limit), layout.ll_payload_bytes};
  }
  // Within one GPU there is little latency to cover, and all ranks' slots share one cache.
  if (topology.hosts().count() == 1 && !topology.has_links_within_hosts())
    layout.slot_bytes = std::min(layout.slot_bytes, tuning.cuda_shared_slot_limit);
  return layout;
}

}  // namespace mycoll
