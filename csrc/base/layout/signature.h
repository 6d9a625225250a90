#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/collective.h"
#include "base/compression.h"
#include "base/dtype.h"
#include "base/portable.h"

namespace mycoll {

// Tags that the library keeps for itself. A user's send or recv may not have them.
inline constexpr int kReservedTag = INT32_MIN;
inline constexpr int kMonitoredBarrierTag = INT32_MIN + 1;

// The sequences of a group's collectives, each of which is numbered on its own.
enum class Sequence : uint8_t {
  kCpu,
  kCuda,
  kOutOfBand,  // CPU barriers that are ordered apart from the other CPU collectives.
  kSetUp,      // The engine's internal collectives, which have no numbers.
};
inline constexpr int kNumberedSequences = static_cast<int>(Sequence::kSetUp);

// What ranks must agree on about a call, its size apart.
struct CallIdentity {
  // The `root` of a send or receive whose peer is unknown or left out.
  static constexpr int kNoPeer = (1 << 15) - 1;

  uint32_t number = 0;  // The call's number in its sequence, or the tag of a send or receive.
  Collective collective = Collective::kBarrier;
  Dtype dtype = Dtype::kOpaque;
  ReduceOp op = ReduceOp::kNone;
  int root = 0;                                  // For a send or receive, the peer.
  Sequence sequence = Sequence::kCpu;            // For a send or receive, only tells CPU from CUDA.
  Compression compression = Compression::kAuto;  // See agreed_form_of().

  // Encodes the identity as one word, which is never zero.
  [[nodiscard]] uint64_t pack() const;
  // Decodes the result of pack(). Empty if `word`, which may come from a peer, is not a valid one.
  static std::optional<CallIdentity> unpack(uint64_t word);

  [[nodiscard]] bool is_message() const { return is_point_to_point(collective); }
  [[nodiscard]] bool is_numbered() const { return !is_message() && sequence != Sequence::kSetUp; }
  // How many calls this one comes after `other`; negative if before. Numbers may wrap. Empty unless
  // both calls are numbered in the same sequence.
  [[nodiscard]] std::optional<int32_t> lead_over(const CallIdentity& other) const {
    if (!is_numbered() || !other.is_numbered() || sequence != other.sequence) return std::nullopt;
    return static_cast<int32_t>(number - other.number);
  }
};

// A call's identity and size, sent in the header of every message. The receiver compares it with
// its own before it uses any payload.
struct Signature {
  // A value of `bytes` that stands for the size of whichever part a message belongs to, which may
  // differ by rank.
  static constexpr uint64_t kSizedByPart = ~uint64_t{0};

  uint64_t identity;  // A packed CallIdentity.
  uint64_t bytes;

  // The signature for a message of a part of this size: resolves kSizedByPart.
  [[nodiscard]] MYCOLL_HOST_DEVICE Signature for_part(uint64_t part_bytes) const {
    return {identity, bytes == kSizedByPart ? part_bytes : bytes};
  }
  MYCOLL_HOST_DEVICE bool operator==(const Signature& other) const {
    return identity == other.identity && bytes == other.bytes;
  }

  // Whether `identity` is valid. A zeroed signature stands for no call.
  [[nodiscard]] bool has_call() const { return CallIdentity::unpack(identity).has_value(); }
  // The unpacked identity. If !has_call(), one that is not numbered in any sequence.
  [[nodiscard]] CallIdentity call() const {
    return CallIdentity::unpack(identity).value_or(CallIdentity{.sequence = Sequence::kSetUp});
  }
};

// The call's sequence and number, such as "CUDA call 7". Empty unless the call is numbered.
std::string describe_position(const Signature& signature);
// What the call does, such as "all_reduce(SUM) of 1000 float32".
std::string describe_work(const Signature& signature);
// The call's position and work, such as "CUDA call 7, all_reduce(SUM) of 1000 float32".
std::string describe(const Signature& signature);

}  // namespace mycoll
