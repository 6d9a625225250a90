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

// One direction of something that carries data, and that all who use it share.
struct Resource {
  enum Kind : uint8_t { kMemory, kNvLink, kPcie, kSocketLink, kNic, kTcpStack };

  Kind kind;
  double bandwidth;
  double microseconds_per_message = 0;

  [[nodiscard]] std::string_view name() const;
  [[nodiscard]] double microseconds_for(double bytes, double messages) const {
    return bytes / (1e3 * bandwidth) + messages * microseconds_per_message;
  }
};

// Indices of conduits.
using Path = std::vector<uint32_t>;

// The paths between a group's ranks. The network between the NICs is taken not to block.
//
// Conduits come into being when a path first uses them, so a huge group costs little.
class Fabric {
 public:
  // `seats` are by rank. Both must outlive the fabric.
  Fabric(const Hosts& hosts, std::span<const RankTopology> rank_topologies)
      : hosts_(hosts), rank_topologies_(rank_topologies) {}

  [[nodiscard]] PathKind kind_between(int from, int to) const;
  [[nodiscard]] PathKind kind_to_nic(int rank) const;
  Path path(int from, int to);
  // The two halves of a path over the network. The way out ends with the NIC.
  Path way_out(int rank) { return way(rank, kUp); }
  Path way_in(int rank) { return way(rank, kDown); }
  // The memory of the rank's device.
  uint32_t memory_of(int rank, double bandwidth);

  [[nodiscard]] const Resource& operator[](uint32_t index) const { return resources_[index]; }
  [[nodiscard]] size_t size() const { return resources_.size(); }
  // Of a path that is not empty.
  [[nodiscard]] uint32_t narrowest(const Path& path) const;

 private:
  enum Direction : uint8_t { kUp, kDown };
  // A host, a kind, and two numbers that tell the conduit from others of that kind.
  using Key = std::tuple<int, Resource::Kind, uint32_t, uint32_t>;

  [[nodiscard]] bool has_p2p(int from, int to) const;
  [[nodiscard]] std::optional<Edge> nvlink_between(int from, int to) const;
  Path way(int rank, Direction direction);
  Path over_pcie(int host, const PciLocation& from, const PciLocation& to,
                 bool through_host_memory);
  uint32_t resource(const Key& key, double bandwidth, double microseconds_per_message = 0);

  const Hosts& hosts_;
  std::span<const RankTopology> rank_topologies_;
  std::map<Key, uint32_t> indices_;
  std::vector<Resource> resources_;
};

}  // namespace mycoll
