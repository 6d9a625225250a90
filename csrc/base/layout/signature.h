#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/collective.h"
#include "base/dtype.h"
#include "base/portable.h"

namespace mycoll {

// Messages with these tags are the library's own.
inline constexpr int kReservedTag = INT32_MIN;
inline constexpr int kMonitoredBarrierTag = INT32_MIN + 1;

// The sequences of a group's collectives, each of which is numbered on its own.
enum class Sequence : uint8_t {
  kCpu,
  kCuda,
  kOutOfBand,  // Barriers that keep out of the way of other CPU collectives.
  kSetUp,      // What the engine exchanges for itself. These have no numbers.
};
inline constexpr int kNumberedSequences = static_cast<int>(Sequence::kSetUp);

// What ranks must agree on about a call, its size apart.
struct CallIdentity {
  // For the root of a message, if its peer is unknown or left out.
  static constexpr int kNoPeer = (1 << 15) - 1;

  uint32_t number = 0;  // The call's place in its order, or a message's tag.
  Collective collective = Collective::kBarrier;
  Dtype dtype = Dtype::kOpaque;
  ReduceOp op = ReduceOp::kNone;
  int root = 0;
  Sequence sequence = Sequence::kCpu;  // For a message, only its device.

  [[nodiscard]] uint64_t pack() const;
  // Empty if `word`, which may come from a peer, is not something that pack() returns.
  static std::optional<CallIdentity> unpack(uint64_t word);

  [[nodiscard]] bool is_message() const { return is_point_to_point(collective); }
  [[nodiscard]] bool is_numbered() const { return !is_message() && sequence != Sequence::kSetUp; }
  // How many calls it comes after `other`, if the two are in one order. Numbers wrap.
  [[nodiscard]] std::optional<int32_t> lead_over(const CallIdentity& other) const {
    if (!is_numbered() || !other.is_numbered() || sequence != other.sequence) return std::nullopt;
    return static_cast<int32_t>(number - other.number);
  }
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

  // A zeroed signature stands for no call, and gives an identity without a place in any order.
  [[nodiscard]] bool has_call() const { return CallIdentity::unpack(identity).has_value(); }
  [[nodiscard]] CallIdentity call() const {
    return CallIdentity::unpack(identity).value_or(CallIdentity{.sequence = Sequence::kSetUp});
  }
};

// For example "CUDA call 7". Empty unless the call is numbered.
std::string describe_position(const Signature& signature);
// For example "all_reduce(SUM) of 1000 float32".
std::string describe_work(const Signature& signature);
// Both.
std::string describe(const Signature& signature);

}  // namespace mycoll
