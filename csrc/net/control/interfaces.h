// On which addresses a rank listens, and in which order it tries another's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/name_filter.h"
#include "os/address.h"

namespace mycoll {

inline constexpr size_t kMaxAddresses = 8;  // Of one rank.

struct Interface {
  std::string name;
  Address address;
};

// Those that are up, once for each address.
std::vector<Interface> list_interfaces();

// Most promising first: the one that leads to the store, then ordinary ones, then containers'
// bridges. Loopback serves only if it is asked for, if there is nothing else, or if all peers are
// on this machine. Throws a UsageError if the filter leaves none.
std::vector<Interface> choose_interfaces(std::vector<Interface> all, const NameFilter& filter,
                                         const std::optional<Address>& towards_store,
                                         bool all_peers_are_here);

// Leaves out addresses that we have ourselves, as every Docker host has 172.17.0.1, unless that is
// all of them: then the peer is on this machine.
std::vector<Address> worth_trying(std::vector<Address> theirs, const std::vector<Interface>& ours);

}  // namespace mycoll
