// Chooses the addresses on which a rank listens, and those at which it tries to reach a peer.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/name_filter.h"
#include "os/address.h"

namespace mycoll {

inline constexpr size_t kMaxAddresses = 8;  // The most on which one rank listens.

struct Interface {
  std::string name;
  Address address;
  int prefix_length = 0;  // Of the address's subnet.
  // Whether it has a wire of its own, unlike loopback, tunnels and containers' bridges.
  bool is_nic = false;

  [[nodiscard]] bool shares_subnet_with(const Interface& other) const {
    return address.common_prefix_with(other.address) >=
           std::max({prefix_length, other.prefix_length, 1});
  }
};

// The host's interfaces that are up, once for each IP address. Leaves out link-local IPv6 ones.
std::vector<Interface> list_interfaces();

// Picks the interfaces to listen on, most promising first: the one that leads to the store, then
// ordinary ones, then containers' bridges. Loopback is used only if `filter` leaves nothing else,
// or if all peers are on this machine. Throws a UsageError if `filter` leaves no interface.
std::vector<Interface> choose_interfaces(std::vector<Interface> all, const NameFilter& filter,
                                         const std::optional<Address>& towards_store,
                                         bool all_peers_are_here);

// Returns a peer's addresses without those that this host has too, as every Docker host has
// 172.17.0.1. If this host has all of them, the peer is on this machine, and all are kept.
std::vector<Address> worth_trying(std::vector<Address> theirs, const std::vector<Interface>& ours);

}  // namespace mycoll
