#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "watch/gossip/control_messages.h"
#include "watch/gossip/rank_page.h"

namespace mycoll {

// The ranks that one watches, and is watched by. With all ranks in a circle, host by host, they are
// those 1, 2, 3, 4, 8, 16... places away on either side. So news reaches everybody in a logarithmic
// number of steps, and finds a way round any host or any few ranks that are missing.
std::vector<int> watched_ranks(const Hosts& hosts, int rank);

// Carries bulletins between those ranks: through their pages within a host, and over lines between
// hosts. Not thread-safe, apart from loss_of().
class Gossip {
 public:
  Gossip(const GroupInfo& group, const LocalPeers& local_peers, Network* network,
         ControlMessages& control, const HostPages& pages);

  [[nodiscard]] const std::vector<int>& watched() const { return watched_; }

  void post(const RankStatus& rank_status);
  // The bulletins that have changed, by rank. To be called regularly, as a sign of life.
  std::map<int, RankStatus> updates();
  // From each rank's latest bulletin.
  [[nodiscard]] const std::map<int, Progress>& progress() const { return progress_; }

  // Empty unless we know that the rank has ended. Its last data may still be on the way.
  [[nodiscard]] std::optional<Departure> departure_of(int rank) const;
  // Such as "exited". Empty for as long as data may still come from it.
  [[nodiscard]] std::string loss_of(int rank) const;

 private:
  struct LocalPeer {
    const RankPage* page;
    uint64_t seen_version = 0;
    uint64_t heartbeat = 0;
    Clock::time_point beat_at = Clock::now();
  };

  [[nodiscard]] Departure reconstruct_departure(int rank, uint64_t last_heard) const;

  const GroupInfo& group_;
  const LocalPeers& local_peers_;
  Network* network_;  // Null if the group does not use one.
  ControlMessages& control_;
  const HostPages& pages_;
  std::vector<int> watched_;
  std::map<int, LocalPeer> watched_on_host_;  // Those of them on this host.
  std::map<int, Progress> progress_;
};

}  // namespace mycoll
