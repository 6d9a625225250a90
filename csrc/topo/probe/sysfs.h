#pragma once

#include <filesystem>

#include "topo/probe/inventory.h"

namespace mycoll {

// Reads the NUMA nodes, NVIDIA's GPUs, the NICs that are up, and the PCIe switches above them.
// Whatever is unreadable is left out, as much is in containers. GPUs get only their bus ids.
Inventory read_sysfs(const std::filesystem::path& root);

}  // namespace mycoll
