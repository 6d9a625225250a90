#pragma once

#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/hosts.h"
#include "topo/rank_topology.h"

namespace mycoll {

// One direction of a link or device that carries data. All transfers through it share its
// bandwidth.
struct Resource {
  enum Kind : uint8_t { kMemory, kNvLink, kPcie, kSocketLink, kNic, kTcpStack };

  Kind kind;
  double bandwidth;  // In GB/s.
  double microseconds_per_message = 0;

  [[nodiscard]] std::string_view name() const;
  [[nodiscard]] double microseconds_for(double bytes, double messages) const {
    return bytes / (1e3 * bandwidth) + messages * microseconds_per_message;
  }
};

// The resources that a transfer crosses, as indices into a Fabric.
using Path = std::vector<uint32_t>;

// The paths between a group's ranks. The network between the NICs is assumed to be non-blocking.
//
// A Resource is created only when a path first uses it, so a huge group costs little.
class Fabric {
 public:
  // `rank_topologies` is indexed by rank. It and `hosts` must outlive the fabric.
  Fabric(const Hosts& hosts, std::span<const RankTopology> rank_topologies)
      : hosts_(hosts), rank_topologies_(rank_topologies) {}

  [[nodiscard]] PathKind kind_between(int from, int to) const;
  [[nodiscard]] PathKind kind_to_nic(int rank) const;
  // The resources that data from rank `from` to rank `to` crosses. Empty if they share a device.
  Path path(int from, int to);
  // The sender's half of a path over the network: from the rank's device to its NIC, which is last.
  Path egress_path(int rank) { return nic_path(rank, kUp); }
  // The receiver's half of a path over the network, between the rank's NIC and its device.
  Path ingress_path(int rank) { return nic_path(rank, kDown); }
  // The index of the resource for the memory of the rank's device. Only the first call for a device
  // sets its `bandwidth`.
  uint32_t memory_of(int rank, double bandwidth);

  [[nodiscard]] const Resource& operator[](uint32_t index) const { return resources_[index]; }
  [[nodiscard]] size_t size() const { return resources_.size(); }
  // The index of the resource with the least bandwidth in `path`, which must not be empty.
  [[nodiscard]] uint32_t narrowest(const Path& path) const;

 private:
  enum Direction : uint8_t { kUp, kDown };
  // Identifies a resource: its host, its kind, and two numbers that tell it from others of that
  // kind.
  using Key = std::tuple<int, Resource::Kind, uint32_t, uint32_t>;

  [[nodiscard]] bool has_p2p(int from, int to) const;
  [[nodiscard]] std::optional<Edge> nvlink_between(int from, int to) const;
  Path nic_path(int rank, Direction direction);
  Path over_pcie(int host, const PciLocation& from, const PciLocation& to,
                 bool through_host_memory);
  uint32_t resource(const Key& key, double bandwidth, double microseconds_per_message = 0);

  const Hosts& hosts_;
  std::span<const RankTopology> rank_topologies_;
  std::map<Key, uint32_t> indices_;
  std::vector<Resource> resources_;
};

}  // namespace mycoll
