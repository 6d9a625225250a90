#include "engine/cpu_links.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "engine/cpu_crew.h"
#include "net/host_link.h"
#include "net/remote_link.h"

namespace mycoll {
namespace {

Policy policy_for(const Settings& settings, const Hosts& hosts) {
  const Tuning& tuning = settings.tuning;
  Policy policy;
  policy.forced = settings.algorithm;
  policy.one_shot_limit = tuning.cpu_one_shot_limit;
  policy.slot_bytes = hosts.count() > 1 ? network_slot_bytes(hosts.ranks(), tuning.net_slot_limit)
                                        : slot_bytes_for(hosts.ranks(), tuning.cpu_staging_bytes,
                                                         tuning.cpu_slot_limit);
  policy.min_slice = kSlotGranule;
  return policy;
}

// On one host a lane is for a core. Across hosts it is for a pass in flight.
uint32_t wanted_lanes(const Tuning& tuning, const Hosts& hosts) {
  if (hosts.count() > 1) return tuning.net_cpu_lanes;
  return std::min(
      tuning.cpu_lanes != 0 ? tuning.cpu_lanes : CpuCrew::instance().fair_share(hosts.ranks()),
      kMaxCpuLanes);
}

}  // namespace

CpuLinks::Remote::Remote(const LinkLayout& layout)
    : memory(create_shared_memory(Staging::bytes_for(layout)), Staging::bytes_for(layout)),
      staging{layout, memory.data(), {}} {}

CpuLinks::CpuLinks(Neighbours& neighbours, Health& health, std::shared_ptr<Transport> transport)
    : neighbours_(neighbours),
      health_(health),
      hosts_(neighbours.hosts_for(Topic::kHostLinks)),
      policy_(policy_for(neighbours.settings(), hosts_)),
      collective_lanes_(wanted_lanes(neighbours.settings().tuning, hosts_)),
      layout_{kProbeBytes, kFirstCollectiveLane + std::max(collective_lanes_, kMaxCpuLanes),
              policy_.slot_bytes, 0},
      connector_(neighbours, Topic::kHostLinks, {std::move(transport)}, concat(collective_lanes_),
                 [this](const std::string& /*label*/) { return layout_.end(); }),
      contacts_(hosts_.members(hosts_.host_of(health.roster().rank))) {
  connector_.connect(contacts_, health.patience());
  for (const int mate : hosts_.mates_of(health.roster().rank)) {
    const uint32_t theirs = parse_number<uint32_t>(connector_[mate].peer_label).value_or(1);
    collective_lanes_ = std::clamp(theirs, 1U, collective_lanes_);
  }
  if (hosts_.count() > 1) routes_.emplace(neighbours, Topic::kHostLinks);
}

std::unique_ptr<Link> CpuLinks::make_link(int peer, uint32_t lane) {
  if (hosts_.are_together(peer, health_.roster().rank)) {
    return std::make_unique<HostLink>(connector_[peer], layout_, lane, health_.doorbell_of(peer));
  }
  const std::vector<Route*>& stripes = remote(peer).stripes;
  return std::make_unique<RemoteLink>(*stripes[lane % stripes.size()], lane);
}

std::string_view CpuLinks::transport_to(int peer) const {
  const auto found = remotes_.find(peer);
  return found != remotes_.end() ? found->second.stripes[0]->transport()
                                 : connector_[peer].transport;
}

bool CpuLinks::is_connecting() const {
  return routes_ && (is_settling_ || neighbours_.network()->has_callers());
}

bool CpuLinks::poll(bool is_rare) {
  if (!routes_) return false;
  if (neighbours_.network()->has_callers()) {
    for (const int caller : neighbours_.network()->callers()) remote(caller);
  }
  const bool moved = routes_->poll(is_rare);
  if (is_settling_) is_settling_ = routes_->is_settling();
  return moved;
}

void CpuLinks::return_credit() {
  if (routes_) routes_->return_credit();
}

void CpuLinks::finish(Clock::time_point deadline) {
  if (routes_) routes_->finish(deadline);
}

CpuLinks::Remote& CpuLinks::remote(int peer) {
  const auto [entry, is_new] = remotes_.try_emplace(peer, layout_);
  Remote& found = entry->second;
  if (is_new && routes_) {
    for (int stripe = 0; stripe < neighbours_.stripes_to(peer); ++stripe) {
      found.stripes.push_back(&routes_->open(peer, stripe, found.staging));
    }
    contacts_.push_back(peer);
    is_settling_ = true;
  }
  return found;
}

}  // namespace mycoll
