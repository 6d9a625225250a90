#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/collective.h"
#include "base/dtype.h"
#include "base/portable.h"

namespace mycoll {

// Barriers outside the collectives' order travel as messages with these tags.
inline constexpr int kBarrierTag = INT32_MIN;
inline constexpr int kMonitoredBarrierTag = INT32_MIN + 1;

// What ranks must agree on about a call, its size apart.
struct CallIdentity {
  uint32_t number;  // The call's place among the group's collectives, or a message's tag.
  Collective collective;
  Dtype dtype;
  ReduceOp op;
  int root;

  [[nodiscard]] uint64_t pack() const;
  // Empty if `word`, which may come from a peer, is not something that pack() returns.
  static std::optional<CallIdentity> unpack(uint64_t word);
};

// Heads every message. The receiver compares it with its own before it reads any payload.
struct Signature {
  // Stands for "the size of whichever part a message belongs to", which may differ by rank.
  static constexpr uint64_t kSizedByPart = ~uint64_t{0};

  uint64_t identity;
  uint64_t bytes;

  [[nodiscard]] MYCOLL_HOST_DEVICE Signature for_part(uint64_t part_bytes) const {
    return {identity, bytes == kSizedByPart ? part_bytes : bytes};
  }
  MYCOLL_HOST_DEVICE bool operator==(const Signature& other) const {
    return identity == other.identity && bytes == other.bytes;
  }
};

// For example "call 7, all_reduce(SUM) of 1000 float32".
std::string describe(const Signature& signature);

}  // namespace mycoll
