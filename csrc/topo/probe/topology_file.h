#pragma once

#include <string>

#include "topo/probe/inventory.h"

namespace mycoll {

// The host that a text in NCCL's topology format describes. `file` names the text in messages.
// Throws a UsageError for a bad value, a misplaced element, or a host beyond the limits.
Inventory parse_topology(const std::string& bytes, const std::string& file);
// The host that a topology file describes. Throws a UsageError if it is unreadable or malformed.
Inventory read_topology_file(const std::string& file);

}  // namespace mycoll
