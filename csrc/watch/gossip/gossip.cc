#include "watch/gossip/gossip.h"

#include <algorithm>
#include <set>

namespace mycoll {

std::vector<int> watched_ranks(const Hosts& hosts, int rank) {
  std::vector<int> circle;
  for (int host = 0; host < hosts.count(); ++host) {
    circle.insert(circle.end(), hosts.members(host).begin(), hosts.members(host).end());
  }
  const int ranks = hosts.ranks();
  const int index = static_cast<int>(std::ranges::find(circle, rank) - circle.begin());
  std::set<int> watched;
  for (int step = 1; step <= ranks / 2; step = step < 4 ? step + 1 : 2 * step) {
    watched.insert({circle[(index + step) % ranks], circle[(index + ranks - step) % ranks]});
  }
  return {watched.begin(), watched.end()};
}

Gossip::Gossip(const GroupInfo& group, const LocalPeers& local_peers, Network* network,
               ControlMessages& control, const HostPages& pages)
    : group_(group),
      local_peers_(local_peers),
      network_(network),
      control_(control),
      pages_(pages),
      watched_(watched_ranks(group.hosts, group.members.rank)) {
  for (const int rank : watched_) {
    if (const RankPage* page = pages.of(rank)) {
      watched_on_host_.emplace(rank, LocalPeer{page});
    } else {
      network->add_subscriber(rank);
    }
  }
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the page.
void Gossip::post(const RankStatus& rank_status) {
  const std::string bytes = encode(rank_status);
  pages_.own().rank_status.write(bytes);
  control_.post_status(bytes);
}

std::map<int, RankStatus> Gossip::updates() {
  ++pages_.own().heartbeat;
  std::map<int, std::string> posted = control_.take_statuses();
  for (auto& [rank, local_peer] : watched_on_host_) {
    const uint64_t heartbeat = local_peer.page->heartbeat;
    if (std::exchange(local_peer.heartbeat, heartbeat) != heartbeat)
      local_peer.beat_at = Clock::now();
    if (auto bytes = local_peer.page->rank_status.read(local_peer.seen_version))
      posted[rank] = std::move(*bytes);
  }

  std::map<int, RankStatus> rank_statuses;
  for (const auto& [rank, bytes] : posted) {
    rank_statuses[rank] = decode_status(bytes, group_.members.ranks);
    progress_[rank] = rank_statuses[rank].progress;
  }
  return rank_statuses;
}

std::optional<Departure> Gossip::departure_of(int rank) const {
  if (const RankPage* page = pages_.of(rank)) {
    // A recent heartbeat shows that the rank is alive, and saves the system calls of is_alive().
    constexpr std::chrono::milliseconds kMissedBeat(75);
    const auto local_peer = watched_on_host_.find(rank);
    const bool is_beating = local_peer != watched_on_host_.end() &&
                            Clock::now() < local_peer->second.beat_at + kMissedBeat;
    if (!page->has_left && (is_beating || local_peers_.is_alive(rank))) return std::nullopt;
    return Departure{page->last_call(), 0, rank, page->has_left, true};
  }
  const std::optional<Network::Ending> ending = network_->ending_of(rank);
  if (!ending) return std::nullopt;
  if (!ending->goodbye) return reconstruct_departure(rank, ending->last_heard);
  return Departure{from_bytes<Signature>(*ending->goodbye), 0, rank, true, true};
}

// Estimates the last call of a remote rank that exited without a goodbye. Statuses are posted only
// a few times a second, so `last_heard`, the identity in its latest data, may show a later call.
Departure Gossip::reconstruct_departure(int rank, uint64_t last_heard) const {
  const auto posted = progress_.find(rank);
  Progress known = posted != progress_.end() ? posted->second : Progress{};
  const Signature heard{last_heard, Signature::kSizedByPart};
  const CallIdentity call = heard.call();
  if (call.is_numbered() && !known.has_begun(call)) {
    known.last_call = known.recent.at(static_cast<size_t>(call.sequence))[0] = heard;
  } else if (call.is_message() && !known.last_call.has_call()) {
    known.last_call = heard;
  }

  Departure departure{known.last_call, 0, rank, false, false};
  for (const Progress::Recent& recent : known.recent) {
    departure.known_calls += recent[0].call().number;
  }
  return departure;
}

std::string Gossip::loss_of(int rank) const {
  if (const RankPage* page = pages_.of(rank)) {
    if (page->has_left) return "left the group";
    if (!local_peers_.is_alive(rank)) return "exited";
  }
  return network_ != nullptr ? network_->loss_of(rank) : "";
}

}  // namespace mycoll
