#include "net/rdma_ports.h"

#include <algorithm>
#include <filesystem>
#include <tuple>

namespace mycoll {
namespace {

bool starts_with(const Gid& gid, std::initializer_list<uint8_t> prefix) {
  return std::equal(prefix.begin(), prefix.end(), gid.bytes.begin());
}

bool is_ipv4(const Gid& gid) { return starts_with(gid, {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255}); }

bool is_routable(const Gid& gid) {
  if (is_ipv4(gid)) return gid.bytes[12] != 169 || gid.bytes[13] != 254;
  return gid.bytes != Gid().bytes && !starts_with(gid, {0xfe, 0x80});
}

}  // namespace

int RdmaPorts::fastest_count() const {
  if (usable.empty()) return 0;
  const double best = std::ranges::max(usable, {}, &RdmaPort::gigabits).gigabits;
  return static_cast<int>(std::ranges::count(usable, best, &RdmaPort::gigabits));
}

std::vector<const RdmaPort*> RdmaPorts::in_order(std::span<const PortPath> paths, int turn) const {
  const auto path_to = [&](const RdmaPort* port) {
    return std::ranges::find(paths, port->name, &PortPath::port);
  };
  const auto merit = [&](const RdmaPort* port) {
    const PathKind kind = path_to(port) != paths.end() ? path_to(port)->kind : PathKind::kNetwork;
    return std::tuple(port->gigabits, -static_cast<int>(kind));
  };
  std::vector<const RdmaPort*> ports;
  ports.reserve(usable.size());
  for (const RdmaPort& port : usable) ports.push_back(&port);
  if (ports.empty()) return ports;
  std::ranges::sort(ports, std::greater(), [&](const RdmaPort* port) {
    return std::tuple(merit(port), paths.end() - path_to(port), usable.data() - port);
  });
  const auto equals = std::ranges::count(ports, merit(ports[0]), merit);
  std::rotate(ports.begin(), ports.begin() + turn % equals, ports.begin() + equals);
  return ports;
}

std::vector<std::pair<size_t, size_t>> pairs_to_try(std::string_view lower, std::string_view higher,
                                                    bool keeps_to_rails) {
  constexpr size_t kMost = 5;  // Trying a pair that fails can take seconds.
  std::vector<std::pair<size_t, size_t>> pairs;
  const auto add = [&](size_t ours, size_t theirs) {
    const std::pair pair(ours, theirs);
    if (ours < lower.size() && theirs < higher.size() && pairs.size() < kMost &&
        std::ranges::count(pairs, pair) == 0) {
      pairs.push_back(pair);
    }
  };
  if (lower.empty() || higher.empty()) return pairs;
  if (!keeps_to_rails) add(0, 0);
  add(0, higher.find(lower[0]));
  add(lower.find(higher[0]), 0);
  for (size_t index = 0; index < lower.size(); ++index) add(index, higher.find(lower[index]));
  for (size_t index = 0; index < kMost * kMost; ++index) add(index / kMost, index % kMost);
  return pairs;
}

RdmaPorts no_rdma_ports(const std::string& why, const Log& log) {
  std::error_code error;
  if (!std::filesystem::is_empty("/sys/class/infiniband", error) && !error) {
    log.warn(why, "this host's RDMA devices stay unused");
  }
  return {{}, why};
}

std::optional<Gid> choose_gid(std::span<const Gid> table) {
  const auto is_usable = [](const Gid& gid) { return is_routable(gid) || is_ipv4(gid); };
  const auto merit = [&](const Gid& gid) {
    return std::tuple(is_routable(gid), is_usable(gid), gid.is_roce_v2, is_ipv4(gid));
  };
  const auto best = std::ranges::max_element(table, {}, merit);
  return best != table.end() && is_usable(*best) ? std::optional(*best) : std::nullopt;
}

// In a routed fabric, bytes 4 and 5 of a GID are the floating LID, and 6 and 7 name the subnet.
uint16_t floating_lid_in(const Gid& gid) {
  return static_cast<uint16_t>(gid.bytes[4] << 8 | gid.bytes[5]);
}

InfinibandRoute route_between(const Gid& ours, const Gid& theirs, uint16_t their_lid) {
  const uint16_t floating = floating_lid_in(theirs);
  const int first = floating != 0 || floating_lid_in(ours) != 0 ? 6 : 0;
  const bool leaves_subnet =
      !std::equal(ours.bytes.begin() + first, ours.bytes.begin() + 8, theirs.bytes.begin() + first);
  return {leaves_subnet && floating != 0 ? floating : their_lid, leaves_subnet};
}

}  // namespace mycoll
