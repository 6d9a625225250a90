#include "topo/probe/probe.h"

#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "base/per_process.h"
#include "base/text.h"
#include "topo/probe/sysfs.h"
#include "topo/probe/topology_file.h"

namespace mycoll {
namespace {

// Whether a NIC that a file lists is the probed one. A file may leave the port out.
bool describes(const Inventory::Nic& listed, const Inventory::Nic& probed) {
  const bool is_on_pci = std::holds_alternative<std::string>(listed.parent);
  return (is_on_pci ? listed.parent == probed.parent : listed.name == probed.name) &&
         (listed.port == 0 || listed.port == probed.port);
}

std::optional<Inventory> read_configured_file(const Variable& setting, const std::string& file,
                                              const Log& log) {
  if (!setting.is_set() && access(file.c_str(), F_OK) != 0) return std::nullopt;
  try {
    return read_topology_file(file);
  } catch (const UsageError& error) {
    if (setting.is_set() && !setting.is_nccls()) {
      throw UsageError(concat(setting.name, ": ", error.what()));
    }
    // Images name files that they lack, and NCCL runs on all the same.
    log.warn(concat("ignoring ", setting.is_set() ? setting.name : "the default topology file",
                    setting.file.empty() ? "" : " in ", setting.file, ": ", error.what()));
    return std::nullopt;
  }
}

}  // namespace

Inventory probe(const std::filesystem::path& sysfs, const NvmlSymbols& nvml) {
  Inventory found = read_sysfs(sysfs);
  add_gpus_from_nvml(nvml, found);
  found.is_probed = true;
  found.normalise();
  found.prune();
  return found;
}

Inventory overlay(const Inventory& described, Inventory probed) {
  for (const auto& [numa_node, cores] : described.cores) {
    std::vector<int>& merged = probed.cores[numa_node];
    if (!cores.empty()) merged = cores;
  }
  for (const auto& [bus_id, listed] : described.pci_nodes) {
    Inventory::PciNode& node = probed.pci_nodes[bus_id];
    node = {listed.parent, listed.link.completed_by(node.link),
            node.pci_class != 0 ? node.pci_class : listed.pci_class,
            node.vendor != 0 ? node.vendor : listed.vendor};
  }
  for (const auto& [bus_id, listed] : described.gpus) {
    if (!probed.gpus.contains(bus_id)) continue;
    Inventory::Gpu& gpu = probed.gpus.at(bus_id);
    if (gpu.name.empty()) gpu.name = listed.name;
    if (gpu.architecture == 0) gpu.architecture = listed.architecture;
    if (!listed.nvlinks.empty()) gpu.nvlinks = listed.nvlinks;
  }
  for (Inventory::Nic& nic : probed.nics) {
    const auto listed = std::ranges::find_if(
        described.nics, [&](const Inventory::Nic& one) { return describes(one, nic); });
    if (listed == described.nics.end()) continue;
    nic.parent = listed->parent;
    if (listed->megabits != 0) nic.megabits = listed->megabits;
  }
  probed.file = described.file;
  probed.normalise();
  probed.prune();
  return probed;
}

std::shared_ptr<const Inventory> this_host(const Variable& setting, const Log& log,
                                           const std::string& default_file) {
  struct Cache {
    std::mutex mutex;
    std::string setting;
    std::shared_ptr<const Inventory> inventory;
  };
  const std::string file(setting.is_set() ? trimmed(setting.value) : default_file);
  const std::string key = concat(setting.name, '=', file);

  auto& cache = per_process<Cache>();
  const std::scoped_lock lock(cache.mutex);
  if (cache.setting != key) {
    const std::optional<Inventory> described = read_configured_file(setting, file, log);
    Inventory found = probe("/sys", installed_nvml());
    cache.inventory = std::make_shared<Inventory>(described ? overlay(*described, std::move(found))
                                                            : std::move(found));
    cache.setting = key;
  }
  return cache.inventory;
}

}  // namespace mycoll
