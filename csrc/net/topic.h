#pragma once

#include <compare>
#include <cstdint>

namespace mycoll {

// Conversations between two ranks that may overlap in time.
enum class Topic : uint8_t { kHealth, kHostLinks, kDeviceLinks, kStreamLinks, kSegments };
inline constexpr int kTopicCount = 5;
inline constexpr int kNetworkTopicCount = 3;  // The others stay within a host.

// The lanes between two ranks are spread over up to this many connections.
inline constexpr int kMaxStripes = 4;

// Names one TCP connection of a rank.
struct ConnectionId {
  int peer = 0;
  Topic topic = Topic::kHealth;
  int stripe = 0;

  auto operator<=>(const ConnectionId&) const = default;
};

}  // namespace mycoll
