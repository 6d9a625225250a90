// The lanes and slots of the fused executor's links, which follow from what a link crosses and what
// it is used for. Nothing here needs a GPU, so that plans can be explained on any machine.
#pragma once

#include <array>

#include "base/layout/link_layout.h"
#include "base/settings.h"
#include "sched/group_topology.h"

namespace mycoll {

// Two ranks have a separate link for each use, so that each gets the window that it needs.
enum class LinkUse : uint8_t {
  kCollectives,  // Across hosts, plans name only a few peers, and so these links can be wide.
  kMessages,     // Sends and receives.
  // all_to_all, gather and scatter, in a group with too many remote peers for a wide link to each.
  kExchanges,
};
inline constexpr std::array kLinkUses{LinkUse::kCollectives, LinkUse::kMessages,
                                      LinkUse::kExchanges};

// The layout of the links for `use`, which has no lanes if the group needs no such links. On one
// host, they follow the inbox's share of `blocks` thread blocks. Across hosts, where ranks do not
// exchange their shares, `blocks` is ignored.
LinkLayout cuda_layout(const Settings& settings, const Hosts& hosts, uint32_t blocks,
                       LinkUse use = LinkUse::kCollectives);

// Which links carry `collective`.
LinkUse link_use_for(Collective collective, const Settings& settings, const Hosts& hosts);

inline constexpr double kFastestPcie = 64;  // GB/s, of 16 lanes of generation 5.

// Whether the group is on one host and no faster than PCIe, so that a few blocks fill its links.
bool is_bound_by_pcie(const GroupTopology& topology);
// How many blocks fill a PCIe link of `bandwidth` GB/s with uncoded data.
uint32_t blocks_for_pcie(double bandwidth, const Tuning& tuning);
// Whether the group is_bound_by_pcie(), and no two of its ranks have P2P.
bool has_only_host_memory(const GroupTopology& topology);
// Whether the group's ranks get MulticastSlots.
bool suits_multicast(const GroupTopology& topology, const Tuning& tuning);
// Rearranges the memory of the `layout` for collectives to suit the links that the group turns out
// to have.
LinkLayout fitted_to(const GroupTopology& topology, LinkLayout layout, const Tuning& tuning);

}  // namespace mycoll
