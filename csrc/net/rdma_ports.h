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
  std::string port;  // An RdmaPort::name.
  PathKind kind;

  [[nodiscard]] bool is_within(PcieReach reach) const { return mycoll::is_within(kind, reach); }
};

// An entry of a port's GID table. Its bytes are all zero if the entry is empty.
struct Gid {
  int index = 0;
  std::array<uint8_t, 16> bytes{};
  bool is_roce_v2 = false;
};

// An active port of an RDMA device.
struct RdmaPort {
  std::string name;  // For example "mlx5_0:1".
  // The port's index among all of the host's ports, by PCI address. Ports with the same index on
  // different hosts tend to share a network.
  uint8_t rail = 0;
  double gigabits = 0;  // The link's rate, in Gb/s.
  std::shared_ptr<Adapter> adapter;
  uint8_t number = 0;  // The port's number on its device, from 1.
  bool is_ethernet = false;
  bool needs_global_route = false;  // Every packet needs a global routing header, as under SR-IOV.
  uint16_t lid = 0;
  uint8_t mtu = 0;  // An ibv_mtu.
  uint32_t max_message_bytes = 0;
  Gid gid;
};

// The RDMA ports that a rank may use.
struct RdmaPorts {
  std::vector<RdmaPort> usable;
  std::string why_none;  // The reason, for messages, if `usable` is empty.

  // How many of the usable ports have the highest rate.
  [[nodiscard]] int fastest_count() const;
  // The usable ports in order of preference: fastest first, then nearest by `paths`, then as
  // `paths` lists them. The ports that tie for best in rate and distance are rotated by `turn`,
  // which spreads connections over them.
  [[nodiscard]] std::vector<const RdmaPort*> in_order(std::span<const PortPath> paths,
                                                      int turn) const;
};

// The pairs of ports that two ranks try for a connection, in order and at most five. `lower` and
// `higher` list the ports of the lower and the higher rank in order of preference, each port as one
// character that holds its rail, and a pair is an index into each list. The two first choices come
// first, unless `keeps_to_rails`; then pairs on the same rail, then any others.
std::vector<std::pair<size_t, size_t>> pairs_to_try(std::string_view lower, std::string_view higher,
                                                    bool keeps_to_rails);

// Returns no ports, with `why` as the reason. Logs a warning if the host does have RDMA devices.
RdmaPorts no_rdma_ports(const std::string& why, const Log& log);

// Picks a RoCE port's best GID: if possible a routable one, then RoCE v2, then IPv4. Of the others,
// only 169.254/16 will do, which hosts that are cabled to each other give themselves. Empty if no
// entry qualifies.
std::optional<Gid> choose_gid(std::span<const Gid> table);

// The floating LID in an InfiniBand GID, by which other subnets reach the port through a router.
// Zero if it has none.
uint16_t floating_lid_in(const Gid& gid);

// How packets are addressed to another InfiniBand port.
struct InfinibandRoute {
  uint16_t lid;
  bool leaves_subnet;
};
InfinibandRoute route_between(const Gid& ours, const Gid& theirs, uint16_t their_lid);

// Whether the device has announced that `port` is down, and not yet that it is back. Cheap to call
// often.
bool is_reported_down(const RdmaPort& port, const Log& log);
// Why the port cannot carry data now, such as "its RDMA port mlx5_0:1 is down". Empty if it can.
// This asks the kernel.
std::string why_unusable(const RdmaPort& port);

bool is_built_with_verbs();
// Opens the host's RDMA devices and lists the active ports that the settings allow. A missing
// library or a failing device is no error: RdmaPorts::why_none gives the reason.
RdmaPorts find_rdma_ports(const Settings& settings);

}  // namespace mycoll
