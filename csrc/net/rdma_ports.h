// InfiniBand and RoCE, as the rest of the engine sees them. Nothing here needs rdma-core.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/settings.h"
#include "topo/machine.h"

namespace mycoll {

struct Adapter;

// How far an RDMA port is from a GPU.
struct PortPath {
  std::string port;
  PathKind kind;

  // Past the processor, a card reads GPU memory more slowly than host memory.
  [[nodiscard]] bool suits_gpu_direct() const { return kind <= PathKind::kPcieSwitch; }
};

struct Gid {
  int index = 0;
  std::array<uint8_t, 16> bytes{};
  bool is_roce_v2 = false;
};

// An active port.
struct RdmaPort {
  std::string name;  // For example "mlx5_0:1".
  uint8_t rail = 0;  // Its place among the host's usable ports. Equal ones tend to share a network.
  double gigabits = 0;
  std::shared_ptr<Adapter> adapter;
  uint8_t number = 0;
  bool is_ethernet = false;
  uint16_t lid = 0;
  uint8_t mtu = 0;  // An ibv_mtu.
  uint32_t max_message_bytes = 0;
  Gid gid;
};

struct RdmaPorts {
  std::vector<RdmaPort> usable;
  std::string why_none;

  [[nodiscard]] int fastest_count() const;
  // The fast ones first, and among those the near ones. `turn` spreads users over equally good
  // ones, starting with the first in `paths`.
  [[nodiscard]] std::vector<const RdmaPort*> in_order(std::span<const PortPath> paths,
                                                      int turn) const;
};

// The pairs of ports that two ranks try, as places in their lists of rails, each in its order of
// preference: the favourites, then one's favourite with its like at the other, then the rest.
std::vector<std::pair<size_t, size_t>> pairs_to_try(std::string_view lower,
                                                    std::string_view higher);

// Warns if the host does have RDMA devices.
RdmaPorts no_rdma_ports(const std::string& why, const Log& log);

// A RoCE port's best entry: neither empty nor link-local, and if possible version 2, then IPv4.
std::optional<Gid> choose_gid(std::span<const Gid> table);

bool is_built_with_verbs();
RdmaPorts find_rdma_ports(const Settings& settings);

}  // namespace mycoll
