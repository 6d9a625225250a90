#pragma once

#include <compare>
#include <cstdint>

namespace mycoll {

// Keeps apart the exchanges between two ranks that may overlap in time.
enum class Topic : uint8_t {
  kControl,
  kCpuLinks,
  kCudaLinks,
  // The topics from here on are only used within a host.
  kStreamLinks,
  kSegments,
  kRankPages,
  kDoorbells,
};
inline constexpr int kTopicCount = static_cast<int>(Topic::kDoorbells) + 1;
inline constexpr int kNetworkTopicCount = static_cast<int>(Topic::kCudaLinks) + 1;

// The lanes between two ranks are spread over up to this many connections.
inline constexpr int kMaxStripes = 4;

// Names one TCP connection of a rank.
struct ConnectionId {
  int peer = 0;
  Topic topic = Topic::kControl;
  int stripe = 0;

  auto operator<=>(const ConnectionId&) const = default;
};

}  // namespace mycoll
