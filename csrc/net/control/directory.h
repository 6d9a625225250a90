#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/hosts.h"
#include "net/control/connect_attempt.h"
#include "net/control/listing.h"
#include "topo/cabling.h"

namespace mycoll {

// The listings of a group's ranks, and the routes from this rank that follow from them. Immutable.
//
// Two hosts count as joined by a cable if they share a subnet that not all hosts share. If such
// cables join all hosts, but not every pair, the group has a Cabling.
class Directory {
 public:
  // `listings` has each rank's write_listing(), and `ours` all of this host's interfaces. While the
  // result lives, the process's other groups can be forwarded by this group's ranks too. A subgroup
  // needs that if it has no rank on the hosts between its own.
  static std::shared_ptr<const Directory> make(const Credentials& credentials, Hosts hosts,
                                               std::vector<std::string> listings,
                                               std::vector<Interface> ours);
  Directory(const Credentials& credentials, Hosts hosts, std::vector<std::string> listings,
            std::vector<Interface> ours);

  [[nodiscard]] const std::optional<Cabling>& cabling() const { return cabling_; }
  // Whether this rank may forward a connection to `address`.
  [[nodiscard]] bool may_forward_to(const Address& address) const {
    return cabled_host_with(address).has_value();
  }

  // The routes for a connection, in order of preference. Empty for a path that does not exist.
  [[nodiscard]] std::vector<Route> routes_for(const ConnectionId& id) const;
  // The paths to `peer` that may add to the bandwidth of `main`, the socket of its main path.
  [[nodiscard]] std::vector<int> further_paths(int peer, const Socket& main) const;

 private:
  [[nodiscard]] Listing listing_of(int rank) const { return read_listing(listings_[rank]); }
  // Path p > 0 joins the pair at index p - 1.
  [[nodiscard]] std::vector<NicPair> nic_pairs_with(int peer) const;
  // The host that has the IP address of `address` on a NIC. Empty if the group has no Cabling.
  [[nodiscard]] std::optional<int> cabled_host_with(const Address& address) const;
  // A route through this group's ranks to a listener, of any group, on one of this group's hosts.
  [[nodiscard]] std::optional<Route> forwarded_route_to(const Listing& target) const;

  Credentials credentials_;
  Hosts hosts_;
  std::vector<std::string> listings_;  // Parsed on demand, since a rank connects to few others.
  std::vector<Interface> ours_;
  std::vector<Listing> nics_by_host_;  // Empty beyond Cabling::kMostHosts.
  std::optional<Cabling> cabling_;
};

}  // namespace mycoll
