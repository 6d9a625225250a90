// A listing is what a rank tells the others about the interfaces on which it listens.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "net/control/interfaces.h"

namespace mycoll {

// In order of preference. The addresses have ports.
using Listing = std::vector<Interface>;

// One word, such as "192.0.2.1:80/24/0,172.17.0.1:81". The address of a NIC is followed by its
// prefix length and by a number that stands for the NIC's name.
std::string write_listing(const Listing& listing);
// The inverse of write_listing(), with each NIC's number as its name. Skips malformed items.
Listing read_listing(std::string_view text);

// A NIC of each of two hosts, which may be joined by a network.
struct NicPair {
  Interface ours;
  Interface theirs;
};

// Pairs off the NICs of two hosts, each at most once: those in one subnet first, and then those
// whose addresses are most alike. The peer gets the same pairs in the same order, if exactly one of
// the two passes `is_lower_rank`.
std::vector<NicPair> pair_nics(const Listing& ours, const Listing& theirs, bool is_lower_rank);

}  // namespace mycoll
