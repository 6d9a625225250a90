#include "topo/probe/inventory.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/error.h"

namespace mycoll {
namespace {

// `node` and its ancestors, of which the last is a NUMA node and the others are PCI nodes.
std::vector<Inventory::Parent> path_to_root(const Inventory& inventory, Inventory::Parent node) {
  std::vector path{std::move(node)};
  while (const auto* bus_id = std::get_if<std::string>(&path.back())) {
    path.push_back(inventory.pci_nodes.at(*bus_id).parent);
  }
  return path;
}

PciLocation location_of(const Inventory& inventory, const Inventory::Parent& node) {
  const std::vector<Inventory::Parent> path = path_to_root(inventory, node);
  PciLocation location{std::get<int>(path.back())};
  for (size_t at = 0; at < std::min(path.size() - 1, location.uplinks.size()); ++at) {
    const auto& bus_id = std::get<std::string>(path[at]);
    location.uplinks.at(at) = {node_for(bus_id), inventory.pci_nodes.at(bus_id).link.bandwidth()};
  }
  return location;
}

void make_nvlinks_mutual(Inventory::ByBusId<Inventory::Gpu>& gpus) {
  std::map<std::string, std::map<std::string, int>> counts;
  for (auto& [bus_id, gpu] : gpus) {
    for (const Inventory::NvLink& link : gpu.nvlinks) {
      if (link.to_switch || link.target == bus_id || !gpus.contains(link.target)) continue;
      int& count = counts[bus_id].try_emplace(link.target, link.count).first->second;
      counts[link.target][bus_id] = count = std::min(count, link.count);
    }
    std::erase_if(gpu.nvlinks, [](const Inventory::NvLink& link) { return !link.to_switch; });
  }
  for (auto& [bus_id, gpu] : gpus) {
    for (const auto& [target, count] : counts[bus_id]) gpu.nvlinks.push_back({target, count});
    std::ranges::sort(gpu.nvlinks, {}, [](const Inventory::NvLink& link) {
      return std::tie(link.target, link.count, link.to_switch);
    });
  }
}

}  // namespace

void Inventory::Gpu::add(const NvLink& links) {
  const auto same = std::ranges::find_if(nvlinks, [&](const NvLink& listed) {
    return listed.target == links.target && listed.to_switch == links.to_switch;
  });
  if (same != nvlinks.end()) {
    same->count += links.count;
  } else if (links.count > 0) {
    nvlinks.push_back(links);
  }
}

Inventory::Gpu& Inventory::add_gpu(const std::string& bus_id) {
  const int numa_node = default_numa_node();
  if (pci_nodes.try_emplace(bus_id, PciNode{numa_node}).second) cores.try_emplace(numa_node);
  return gpus[bus_id];
}

int Inventory::default_numa_node() const {
  const auto has_cores = [](const auto& node) { return !node.second.empty(); };
  return std::ranges::count_if(cores, has_cores) == 1
             ? std::ranges::find_if(cores, has_cores)->first
             : kUnknownNumaNode;
}

void Inventory::normalise() {
  make_nvlinks_mutual(gpus);
  std::ranges::stable_sort(nics, {}, [](const Nic& nic) {
    const auto* bus_id = std::get_if<std::string>(&nic.parent);
    return std::tuple(bus_id != nullptr ? bus_id->size() : 0, nic.parent, nic.name, nic.port);
  });
}

void Inventory::prune() {
  std::set<Parent> used;
  const auto keep_path_from = [&](const Parent& node) {
    const std::vector<Parent> path = path_to_root(*this, node);
    used.insert(path.begin(), path.end());
  };
  for (const auto& [bus_id, gpu] : gpus) keep_path_from(bus_id);
  for (const Nic& nic : nics) keep_path_from(nic.parent);
  std::erase_if(pci_nodes, [&](const auto& node) { return !used.contains(node.first); });
  std::erase_if(
      cores, [&](const auto& node) { return node.second.empty() && !used.contains(node.first); });
}

Machine Inventory::machine() const {
  Machine machine{.gpus = {}, .nics = {}, .cores = cores};
  for (const auto& [bus_id, gpu] : gpus) {
    mycoll::Gpu& reduced = machine.gpus.emplace_back();
    reduced.location = location_of(*this, bus_id);
    reduced.architecture = gpu.architecture;
    reduced.may_have_unlisted_nvlinks = gpu.nvlinks.empty() && !gpu.lacks_nvlinks ? 1 : 0;
    size_t peers = 0;
    for (const NvLink& link : gpu.nvlinks) {
      const float bandwidth = link.count * gpu.nvlink_bandwidth();
      if (link.to_switch) {
        reduced.nvswitch_bandwidth += bandwidth;
      } else if (peers < reduced.nvlinks.size()) {
        reduced.nvlinks.at(peers++) = {node_for(link.target), bandwidth};
      }
    }
  }
  for (const Nic& nic : nics) {
    // A topology file need not name its NICs, and the scheduler tells them apart by name.
    const auto* bus_id = std::get_if<std::string>(&nic.parent);
    const std::string name = !nic.name.empty() ? nic.name : bus_id != nullptr ? *bus_id : "unnamed";
    machine.nics.push_back(
        {nic.port > 0 ? concat(name, ':', nic.port) : name, location_of(*this, nic.parent),
         static_cast<float>(static_cast<double>(nic.megabits) / 8000), nic.port > 0});
  }
  return machine;
}

}  // namespace mycoll
