// Searches for the rings and trees that suit one host's hardware topology. `members` are the host's
// ranks, and the results name them by local rank: their index in `members`.
#pragma once

#include <array>
#include <vector>

#include "topo/fabric.h"

namespace mycoll {

inline constexpr int kMostChannels = 8;

// A host's local ranks in the order of a ring. A ring across hosts enters the host at the first and
// leaves it at the last.
using RingOrder = std::vector<int>;

// A tree, as the parent of each node, or -1 for the top (the tree's root).
using Parents = std::vector<int>;

// Finds up to kMostChannels rings with the highest total bandwidth when each carries an equal
// share, and among equally fast sets the smallest. Only rings with as few hops outside NVLink as
// possible are considered.
std::vector<RingOrder> search_rings(Fabric& fabric, const std::vector<int>& members,
                                    bool crosses_network);

// Finds two shallow trees over the best kinds of path. They share few links, and if possible their
// tops use different NICs.
std::array<Parents, 2> search_trees(Fabric& fabric, const std::vector<int>& members,
                                    bool crosses_network);

}  // namespace mycoll
