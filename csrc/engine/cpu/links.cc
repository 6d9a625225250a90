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

Wiring cpu_wiring(const Neighbours& neighbours, const Hosts& hosts) {
  std::vector<Seat> seats(hosts.ranks());
  for (int rank = 0; rank < hosts.ranks(); ++rank) {
    seats[rank] = cpu_seat(hosts.place_of(rank), neighbours.rdma_ports_of(rank));
  }
  return Wiring(hosts, std::move(seats));
}

int cores_for(const Neighbours& neighbours) {
  const uint32_t forced = neighbours.settings().tuning.cpu_lanes;
  return static_cast<int>(
      std::min(forced != 0 ? forced : CpuCrew::instance().fair_share(neighbours.ranks_on_machine()),
               kMaxCpuLanes));
}

}  // namespace

CpuLinks::Remote::Remote(const LinkLayout& layout)
    : memory(create_shared_memory(Staging::bytes_for(layout)), Staging::bytes_for(layout)),
      staging{layout, memory.data(), {}} {}

CpuLinks::CpuLinks(Neighbours& neighbours, Health& health, std::shared_ptr<Transport> transport)
    : neighbours_(neighbours),
      health_(health),
      hosts_(neighbours.hosts_for(Topic::kHostLinks)),
      scheduler_(cpu_policy(neighbours.settings(), hosts_), cpu_wiring(neighbours, hosts_)),
      cores_(cores_for(neighbours)),
      // On one host a lane is for a core. Across hosts it is for a pass in flight.
      collective_lanes_(hosts_.count() > 1 ? neighbours.settings().tuning.net_cpu_lanes : cores_),
      layout_{kProbeBytes,
              kFirstCollectiveLane + (hosts_.count() > 1 ? collective_lanes_ : kMaxCpuLanes),
              scheduler_.policy().slot_bytes, 0},
      connector_(neighbours, Topic::kHostLinks, {std::move(transport)}, concat(collective_lanes_),
                 [this](const std::string& /*label*/) { return layout_.end(); }),
      contacts_(hosts_.members(hosts_.host_of(health.roster().rank))) {
  connector_.connect(contacts_, health.patience(Subject::start_up()));
  for (const int mate : hosts_.mates_of(health.roster().rank)) {
    const uint32_t theirs = parse_number<uint32_t>(connector_[mate].peer_label).value_or(1);
    collective_lanes_ = std::clamp(theirs, 1U, collective_lanes_);
  }
  while (hosts_.count() > 1 && std::ssize(stripes_) < neighbours.stripes())
    stripes_.emplace_back(neighbours);
}

std::unique_ptr<Link> CpuLinks::make_link(int peer, uint32_t lane) {
  if (hosts_.are_together(peer, health_.roster().rank)) {
    return std::make_unique<HostLink>(connector_[peer], layout_, lane, health_.doorbell_of(peer));
  }
  return std::make_unique<RemoteLink>(*remote(peer).stripes[stripe_of(lane)], lane);
}

std::string_view CpuLinks::transport_to(int peer) const {
  const auto found = remotes_.find(peer);
  return found != remotes_.end() ? found->second.stripes[0]->transport()
                                 : connector_[peer].transport;
}

bool CpuLinks::is_connecting() const {
  return crosses_network() && (is_settling_ || neighbours_.network()->has_callers());
}

bool CpuLinks::look_around() {
  if (!crosses_network()) return false;
  for (const int caller : neighbours_.network()->callers()) remote(caller);
  bool moved = false;
  bool is_settling = false;
  for (Stripe& stripe : stripes_) {
    const std::unique_lock lock(stripe.mutex, std::try_to_lock);
    moved |= lock && stripe.routes.poll(true);
    is_settling |= lock ? stripe.routes.is_settling() : is_settling_.load();
  }
  is_settling_ = is_settling;
  return moved;
}

bool CpuLinks::hang_up() {
  bool have_ended = true;
  for (Stripe& stripe : stripes_) {
    const std::scoped_lock lock(stripe.mutex);
    have_ended &= stripe.routes.hang_up();
  }
  return have_ended;
}

CpuLinks::Remote& CpuLinks::remote(int peer) {
  const auto [entry, is_new] = remotes_.try_emplace(peer, layout_);
  Remote& found = entry->second;
  if (is_new) {
    for (int stripe = 0; stripe < std::ssize(stripes_); ++stripe) {
      const std::scoped_lock lock(stripes_[stripe].mutex);
      found.stripes.push_back(&stripes_[stripe].routes.open(peer, stripe, found.staging));
    }
    contacts_.push_back(peer);
    is_settling_ = true;
  }
  return found;
}

}  // namespace mycoll
