// Finds out how this host is wired.
#pragma once

#include <filesystem>
#include <memory>

#include "base/environment.h"
#include "base/log.h"
#include "topo/probe/inventory.h"
#include "topo/probe/nvml.h"

namespace mycoll {

// NVIDIA's topology daemon writes this file in virtual machines, and NCCL reads it by default.
inline constexpr const char* kVirtualTopology = "/var/run/nvidia-topologyd/virtualTopology.xml";

// Reads the host from sysfs and NVML, and leaves out what they lack. Does not initialise CUDA.
Inventory probe(const std::filesystem::path& sysfs, const NvmlSymbols& nvml);

// Merges a topology file with the probe. The file decides how things are wired. The probe decides
// which devices exist and what they are called, since a file is often shared by many machines.
Inventory overlay(const Inventory& described, Inventory probed);

// The probed host, merged with the file that `setting` names, or else with `default_file` if that
// exists. A bad file throws a UsageError if our own variable names it, and otherwise only warns.
// The result is kept, so later calls with the same setting read nothing.
std::shared_ptr<const Inventory> this_host(const Variable& setting, const Log& log,
                                           const std::string& default_file = kVirtualTopology);

}  // namespace mycoll
