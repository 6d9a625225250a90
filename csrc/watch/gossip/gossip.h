#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "watch/gossip/control_messages.h"
#include "watch/gossip/rank_page.h"

namespace mycoll {

// The ranks that `rank` watches, which are also those that watch it. With all ranks in a circle,
// host by host, they are at distances 1, 2, 3, 4, 8, 16... on either side. So gossip reaches every
// rank in a logarithmic number of steps, and gets round any host or any few ranks that are missing.
std::vector<int> watched_ranks(const Hosts& hosts, int rank);

// Exchanges each RankStatus with the ranks of watched_ranks(): through their pages within a host,
// and over control sockets between hosts. Not thread-safe, apart from loss_of().
class Gossip {
 public:
  Gossip(const GroupInfo& group, const LocalPeers& local_peers, Network* network,
         ControlMessages& control, const HostPages& pages);

  [[nodiscard]] const std::vector<int>& watched() const { return watched_; }

  // Makes `rank_status` this rank's current status for the ranks that watch it.
  void post(const RankStatus& rank_status);
  // The statuses that were posted since the last call, by rank. Call it regularly: it also advances
  // this rank's heartbeat. Throws an Error if a status is malformed.
  std::map<int, RankStatus> updates();
  // By watched rank, the Progress in its latest status. Lacks ranks that have posted none.
  [[nodiscard]] const std::map<int, Progress>& progress() const { return progress_; }

  // How `rank` has ended. Empty unless its page or its sockets show that it has. Its last data may
  // still be on the way.
  [[nodiscard]] std::optional<Departure> departure_of(int rank) const;
  // How `rank` was lost, such as "exited". Empty for as long as data may still come from it.
  [[nodiscard]] std::string loss_of(int rank) const;

 private:
  struct LocalPeer {
    const RankPage* page;
    uint64_t seen_version = 0;
    uint64_t heartbeat = 0;
    Clock::time_point beat_at = Clock::now();  // When `heartbeat` was last seen to change.
  };

  [[nodiscard]] Departure reconstruct_departure(int rank, uint64_t last_heard) const;

  const GroupInfo& group_;
  const LocalPeers& local_peers_;
  Network* network_;  // Null if the group does not use one.
  ControlMessages& control_;
  const HostPages& pages_;
  std::vector<int> watched_;
  std::map<int, LocalPeer> watched_on_host_;  // The ranks of `watched_` on this host.
  std::map<int, Progress> progress_;
};

}  // namespace mycoll
