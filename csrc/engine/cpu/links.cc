#include "engine/cpu/links.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "engine/executor_profiles.h"
#include "engine/progress/worker_pool.h"
#include "net/local/shm_link.h"
#include "net/remote/remote_link.h"

namespace mycoll {
namespace {

GroupTopology cpu_topology(const GroupInfo& group) {
  const Hosts& hosts = group.cpu_hosts;
  std::vector<RankTopology> rank_topologies(hosts.ranks());
  for (int rank = 0; rank < hosts.ranks(); ++rank) {
    rank_topologies[rank] =
        cpu_rank_topology(hosts.local_rank_of(rank), group.rdma_port_counts[rank]);
  }
  return GroupTopology(hosts, std::move(rank_topologies));
}

int cores_for(const GroupInfo& group) {
  const uint32_t forced = group.settings.tuning.cpu_lanes;
  return static_cast<int>(std::min<uint32_t>(forced != 0 ? forced : group.cores, kMaxCpuLanes));
}

}  // namespace

CpuLinks::Remote::Remote(const LinkLayout& layout)
    : memory(create_shared_memory(Staging::bytes_for(layout)), Staging::bytes_for(layout)),
      staging{layout, memory.data(), {}} {}

CpuLinks::CpuLinks(GroupContext& context, std::shared_ptr<LocalTransport> transport)
    : group_(context.group()),
      network_(context.network()),
      doorbells_(context.doorbells()),
      hosts_(group_.cpu_hosts),
      scheduler_(cpu_caps(group_.settings, hosts_), cpu_topology(group_)),
      cores_(cores_for(group_)),
      // One lane for each core on one host; across hosts, one for each pass in flight.
      collective_lanes_(hosts_.count() > 1 ? group_.settings.tuning.net_cpu_lanes : cores_),
      layout_{kProbeBytes,
              kFirstCollectiveLane + (hosts_.count() > 1 ? collective_lanes_ : kMaxCpuLanes),
              scheduler_.caps().slot_bytes, 0},
      connector_(group_.members, context.local_peers(), Topic::kCpuLinks, {std::move(transport)},
                 concat(collective_lanes_),
                 [this](const std::string& /*label*/) { return layout_.end(); }),
      known_peers_(hosts_.members(hosts_.host_of(group_.members.rank))) {
  connector_.connect(known_peers_, context.health().wait_policy(AwaitedCall::start_up()));
  for (const int local_peer : hosts_.local_peers_of(group_.members.rank)) {
    const uint32_t theirs = parse_number<uint32_t>(connector_[local_peer].peer_label).value_or(1);
    collective_lanes_ = std::clamp(theirs, 1U, collective_lanes_);
  }
  while (hosts_.count() > 1 && std::ssize(stripes_) < group_.stripes)
    stripes_.emplace_back(group_, *network_, context.cpu_meter());
}

std::unique_ptr<Link> CpuLinks::make_link(int peer, uint32_t lane) {
  if (hosts_.share_host(peer, group_.members.rank)) {
    return std::make_unique<ShmLink>(connector_[peer], layout_, lane, *doorbells_.of(peer));
  }
  return std::make_unique<RemoteLink>(*remote(peer).stripes[stripe_of(lane)], lane,
                                      lane < kFirstCollectiveLane);
}

std::string_view CpuLinks::transport_to(int peer) const {
  const auto found = remotes_.find(peer);
  return found != remotes_.end() ? found->second.stripes[0]->transport()
                                 : connector_[peer].transport;
}

bool CpuLinks::advance_recalls(int stripe) {
  if (stripes_.empty()) return false;
  const std::scoped_lock lock(stripes_[stripe].mutex);
  return stripes_[stripe].connections.advance_recalls();
}

bool CpuLinks::is_connecting() const {
  return crosses_network() && (is_negotiating_ || network_->has_incoming());
}

bool CpuLinks::poll_connections() {
  if (!crosses_network()) return false;
  for (const int peer : network_->incoming_peers()) remote(peer);
  bool moved = false;
  bool is_negotiating = false;
  for (Stripe& stripe : stripes_) {
    const std::unique_lock lock(stripe.mutex, std::try_to_lock);
    if (lock) {
      moved |= stripe.connections.poll(true);
      stripe.connections.return_credit(false);
    }
    is_negotiating |= lock ? stripe.connections.is_connecting() : is_negotiating_.load();
  }
  is_negotiating_ = is_negotiating;
  return moved;
}

bool CpuLinks::shut_down() {
  bool have_ended = true;
  for (Stripe& stripe : stripes_) {
    const std::scoped_lock lock(stripe.mutex);
    have_ended &= stripe.connections.shut_down();
  }
  return have_ended;
}

CpuLinks::Remote& CpuLinks::remote(int peer) {
  const auto [entry, is_new] = remotes_.try_emplace(peer, layout_);
  Remote& found = entry->second;
  if (is_new) {
    for (int stripe = 0; stripe < std::ssize(stripes_); ++stripe) {
      const std::scoped_lock lock(stripes_[stripe].mutex);
      found.stripes.push_back(
          &stripes_[stripe].connections.open({peer, Topic::kCpuLinks, stripe}, found.staging));
    }
    known_peers_.push_back(peer);
    is_negotiating_ = true;
  }
  return found;
}

}  // namespace mycoll
