#pragma once

#include "topo/probe/inventory.h"
#include "topo/probe/xml.h"

namespace mycoll {

// The host that a file in NCCL's topology format describes. `system` is the file's root element.
// Throws a TopologyError for a bad value, a misplaced element, or a host beyond the limits.
Inventory read_topology(const XmlElement& system, const std::string& file);

}  // namespace mycoll
