// Searches for the rings and trees that suit one host's wiring. Ranks go by their places in it.
#pragma once

#include <array>
#include <vector>

#include "topo/fabric.h"

namespace mycoll {

inline constexpr int kMostChannels = 8;

// The places in the order of a ring. Across hosts, it enters at the first and leaves at the last.
using RingOrder = std::vector<int>;

// Each place's parent, or -1 for the top.
using Parents = std::vector<int>;

// The fewest rings that together carry the most, in equal shares, among those that leave NVLink no
// more often than they must.
std::vector<RingOrder> search_rings(Fabric& fabric, const std::vector<int>& members,
                                    bool crosses_network);

// Two shallow trees over the best kinds of path, which share few links, and no NIC if possible.
std::array<Parents, 2> search_trees(Fabric& fabric, const std::vector<int>& members,
                                    bool crosses_network);

}  // namespace mycoll
