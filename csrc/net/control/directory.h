#pragma once

#include <string>
#include <vector>

#include "net/control/connect_attempt.h"
#include "net/control/listing.h"

namespace mycoll {

// The listings of a group's ranks, and the routes from this rank that follow from them. Immutable.
class Directory {
 public:
  Directory() = default;
  // `listings` has each rank's write_listing(), and `ours` all of this host's interfaces.
  Directory(int rank, std::vector<std::string> listings, std::vector<Interface> ours);

  // The routes for a connection, in order of preference. Empty for a path that does not exist.
  [[nodiscard]] std::vector<Route> routes_for(const ConnectionId& id) const;
  // The paths to `peer` that may add to the bandwidth of `main`, the socket of its main path.
  [[nodiscard]] std::vector<int> further_paths(int peer, const Socket& main) const;

 private:
  // Path p > 0 joins the pair at index p - 1.
  [[nodiscard]] std::vector<NicPair> nic_pairs_with(int peer) const;

  int rank_ = 0;
  std::vector<std::string> listings_;  // Parsed on demand, since a rank connects to few others.
  std::vector<Interface> ours_;
};

}  // namespace mycoll
