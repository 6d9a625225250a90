#pragma once

#include <cstdint>
#include <tuple>

#include "topo/machine.h"

namespace mycoll {

// What a TCP connection or an IpcMessage is for. Keeps apart exchanges between two ranks that may
// overlap in time.
enum class Topic : uint8_t {
  kControl,        // The control socket to a remote rank.
  kCpuLinks,       // Links for CPU tensors.
  kCudaLinks,      // Links of the fused CUDA executor: across hosts, only those for collectives.
  kCudaMessages,   // That executor's links for sends and receives.
  kCudaExchanges,  // That executor's links for collectives that connect all pairs of ranks.
  kForwarding,     // A request to a Forwarder.
  // The topics from here on are only used within a host.
  kStreamLinks,  // Links of the stream-ordered CUDA executor.
  kMulticast,    // The exchange of each rank's MulticastSlots.
  kSegments,     // Allocator segments that are shared for zero-copy calls.
  kRankPages,    // The exchange of each rank's RankPage.
  kDoorbells,    // The exchange of each rank's Doorbell.
};
inline constexpr int kTopicCount = static_cast<int>(Topic::kDoorbells) + 1;
inline constexpr int kNetworkTopicCount = static_cast<int>(Topic::kForwarding) + 1;

// The most stripes to one remote peer. A stripe is a connection that carries some of the lanes.
inline constexpr int kMaxStripes = kMostPortsUsed;

// The most TCP sockets of one stripe. Each is a path: the main one, numbered 0, and one for each
// further pair of NICs.
inline constexpr int kMaxPaths = 9;

// Identifies one of a rank's TCP connections.
struct ConnectionId {
  int peer = 0;
  Topic topic = Topic::kControl;
  int stripe = 0;
  int path = 0;
  // How often the connection has broken. A socket of a later generation replaces an earlier one.
  uint32_t generation = 0;

  using Key = std::tuple<int, Topic, int, int>;
  // What all generations of the connection share.
  [[nodiscard]] Key key() const { return {peer, topic, stripe, path}; }
};

}  // namespace mycoll
