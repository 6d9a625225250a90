#include "topo/machine.h"

#include <algorithm>
#include <functional>
#include <span>
#include <tuple>
#include <utility>

namespace mycoll {
namespace {

// A sort key for how far a NIC is from a GPU: smaller is nearer. Among paths of one kind, the one
// whose common PCIe switch is fewer levels above the GPU is nearer.
std::pair<PathKind, std::ptrdiff_t> distance_between(const Gpu& gpu, const Nic& nic) {
  const auto& uplinks = gpu.location.uplinks;
  const uint32_t ancestor = common_ancestor(gpu.location, nic.location);
  return {pcie_path_between(gpu.location, nic.location),
          std::ranges::find(uplinks, ancestor, &Edge::node) - uplinks.begin()};
}

std::vector<const Nic*> fastest_of(const std::vector<Nic>& nics) {
  const auto merit = [](const Nic& nic) { return std::tuple(nic.is_rdma, nic.bandwidth); };
  std::vector<const Nic*> fastest;
  const auto best = std::ranges::max_element(nics, {}, merit);
  for (const Nic& nic : nics) {
    if (merit(nic) == merit(*best)) fastest.push_back(&nic);
  }
  return fastest;
}

// `order` is not empty, and has the nearest NIC first.
int share_of(const std::vector<const Nic*>& order, const Gpu& gpu, size_t gpus) {
  if (!order[0]->is_rdma) return 1;
  const auto path_to = [&](const Nic* nic) {
    return pcie_path_between(gpu.location, nic->location);
  };
  const auto near = static_cast<size_t>(std::ranges::count(order, path_to(order[0]), path_to));
  const size_t share = std::min(order.size() / std::max<size_t>(gpus, 1), near);
  return std::clamp(static_cast<int>(share), 1, kMostPortsUsed);
}

}  // namespace

uint32_t node_for(std::string_view name) {
  return static_cast<uint32_t>(std::hash<std::string_view>()(name)) | 1;
}

uint32_t common_ancestor(const PciLocation& a, const PciLocation& b) {
  const auto common =
      std::ranges::find_first_of(a.uplinks, b.uplinks, {}, &Edge::node, &Edge::node);
  return common == a.uplinks.end() ? 0 : common->node;
}

PathKind pcie_path_between(const PciLocation& a, const PciLocation& b) {
  if (common_ancestor(a, b) != 0) return PathKind::kPcieSwitch;
  const bool are_apart = a.numa_node >= 0 && b.numa_node >= 0 && a.numa_node != b.numa_node;
  return are_apart ? PathKind::kAcrossSockets : PathKind::kHostBridge;
}

bool is_within(PathKind kind, PcieReach reach) {
  using enum PathKind;
  constexpr std::array kFarthest{kNvLink, kPcieSwitch, kHostBridge, kAcrossSockets};
  return kind <= kFarthest.at(static_cast<size_t>(reach));
}

PathKind path_between(const Gpu& a, const Gpu& b) {
  if (a.node() == b.node()) return PathKind::kSameDevice;
  const bool is_switched = a.nvswitch_bandwidth > 0 && b.nvswitch_bandwidth > 0;
  return is_switched || std::ranges::count(a.nvlinks, b.node(), &Edge::node) > 0
             ? PathKind::kNvLink
             : pcie_path_between(a.location, b.location);
}

bool suits_p2p(const Gpu& a, const Gpu& b, PcieReach reach) {
  return a.may_have_unlisted_nvlinks != 0 || b.may_have_unlisted_nvlinks != 0 ||
         is_within(std::min(path_between(a, b), path_between(b, a)), reach);
}

PcieReach default_p2p_reach([[maybe_unused]] int ranks_on_host) {
#ifdef __x86_64__
  if (ranks_on_host <= 2 && __builtin_cpu_is("amd")) return PcieReach::kHost;
#endif
  return PcieReach::kPcieSwitch;
}

Gpu Machine::gpu_at(std::string_view bus_id) const {
  const auto listed = std::ranges::find(gpus, node_for(bus_id), &Gpu::node);
  if (listed != gpus.end()) return *listed;
  Gpu unlisted;
  unlisted.location.uplinks[0].node = node_for(bus_id);
  unlisted.may_have_unlisted_nvlinks = 1;
  return unlisted;
}

std::vector<const Nic*> Machine::nics_for(const Gpu& gpu) const {
  const std::vector<const Nic*> fastest = fastest_of(nics);
  std::map<const Nic*, int> users;
  const auto in_order_for = [&](const Gpu& user) {
    std::vector<const Nic*> order = fastest;
    std::ranges::sort(order, {}, [&](const Nic* nic) {
      return std::tuple(distance_between(user, *nic), users[nic], nic);
    });
    return order;
  };
  for (const Gpu& earlier : gpus) {
    if (earlier.node() == gpu.node() || fastest.empty()) break;
    const std::vector<const Nic*> order = in_order_for(earlier);
    for (const Nic* nic : std::span(order).first(share_of(order, earlier, gpus.size())))
      ++users[nic];
  }
  return in_order_for(gpu);
}

int Machine::nics_used_by(const Gpu& gpu) const {
  return nics.empty() ? 1 : share_of(nics_for(gpu), gpu, gpus.size());
}

}  // namespace mycoll
