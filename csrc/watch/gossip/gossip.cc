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
  const int place = static_cast<int>(std::ranges::find(circle, rank) - circle.begin());
  std::set<int> watched;
  for (int step = 1; step <= ranks / 2; step = step < 4 ? step + 1 : 2 * step) {
    watched.insert({circle[(place + step) % ranks], circle[(place + ranks - step) % ranks]});
  }
  return {watched.begin(), watched.end()};
}

Grapevine::Grapevine(Neighbours& neighbours, const HostPages& pages)
    : neighbours_(neighbours),
      pages_(pages),
      watched_(watched_ranks(neighbours.hosts(), neighbours.roster().rank)) {
  for (const int rank : watched_) {
    if (const RankPage* page = pages.of(rank)) {
      mates_.emplace(rank, Mate{page});
    } else {
      neighbours.network()->add_reader(rank);
    }
  }
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the page.
void Grapevine::post(const Bulletin& bulletin) {
  const std::string bytes = encode(bulletin);
  pages_.own().bulletin.write(bytes);
  if (Network* network = neighbours_.network()) network->post_bulletin(bytes);
}

std::map<int, Bulletin> Grapevine::news() {
  ++pages_.own().heartbeat;
  std::map<int, std::string> posted;
  if (Network* network = neighbours_.network()) posted = network->take_bulletins();
  for (auto& [rank, mate] : mates_) {
    const uint64_t heartbeat = mate.page->heartbeat;
    if (std::exchange(mate.heartbeat, heartbeat) != heartbeat) mate.beat_at = Clock::now();
    if (auto bytes = mate.page->bulletin.read(mate.seen_version)) posted[rank] = std::move(*bytes);
  }

  std::map<int, Bulletin> bulletins;
  for (const auto& [rank, bytes] : posted) {
    bulletins[rank] = decode_bulletin(bytes, neighbours_.roster().ranks);
    progress_[rank] = bulletins[rank].progress;
  }
  return bulletins;
}

std::optional<Departure> Grapevine::departure_of(int rank) const {
  if (const RankPage* page = pages_.of(rank)) {
    // Asking the system costs far more than looking at the heartbeat.
    constexpr std::chrono::milliseconds kMissedBeat(75);
    const auto mate = mates_.find(rank);
    const bool is_beating =
        mate != mates_.end() && Clock::now() < mate->second.beat_at + kMissedBeat;
    if (!page->has_left && (is_beating || neighbours_.is_alive(rank))) return std::nullopt;
    return Departure{page->last_call(), 0, rank, page->has_left, true};
  }
  const std::optional<Network::Ending> ending = neighbours_.network()->ending_of(rank);
  if (!ending) return std::nullopt;
  if (!ending->farewell) return reconstruct_departure(rank, ending->last_heard);
  return Departure{record_in<Signature>(*ending->farewell), 0, rank, true, true};
}

// Bulletins come only a few times a second, so the rank's data may tell of a later call.
Departure Grapevine::reconstruct_departure(int rank, uint64_t last_heard) const {
  const auto posted = progress_.find(rank);
  Progress known = posted != progress_.end() ? posted->second : Progress{};
  const Signature heard{last_heard, Signature::kSizedByPart};
  const CallIdentity call = heard.call();
  if (call.is_numbered() && !known.has_begun(call)) {
    known.last_call = known.recent.at(static_cast<size_t>(call.order))[0] = heard;
  } else if (call.is_message() && !known.last_call.has_call()) {
    known.last_call = heard;
  }

  Departure departure{known.last_call, 0, rank, false, false};
  for (const Progress::Recent& recent : known.recent) {
    departure.known_calls += recent[0].call().number;
  }
  return departure;
}

std::string Grapevine::fate_of(int rank) const {
  if (const RankPage* page = pages_.of(rank)) {
    if (page->has_left) return "left the group";
    if (!neighbours_.is_alive(rank)) return "exited";
  }
  return neighbours_.network() != nullptr ? neighbours_.network()->fate_of(rank) : "";
}

}  // namespace mycoll
