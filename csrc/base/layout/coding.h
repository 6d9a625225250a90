// Which slices travel coded, and in what format. The CPU executor and the kernels both ask here.
#pragma once

#include <cstdint>

#include "base/compression.h"

namespace mycoll {

// A slice is coded in blocks of this size, and a shorter slice is never coded.
inline constexpr uint32_t kCodedBlockBytes = 4096;
// The longest slice that can be coded, since offsets within a coded slice have 20 bits.
inline constexpr uint32_t kMostCodedBytes = 2 << 20;

// The size of a message's payload.
struct PayloadSize {
  uint32_t plain;
  uint32_t coded;  // Zero if the payload travels plain.

  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t on_wire() const { return coded != 0 ? coded : plain; }
};

// What decides whether a link carries coded slices.
struct LinkProfile {
  // Whether the receiver expects coded slices at all. Both ends agree on it. False for links on
  // which coding can never pay, such as NVLink.
  bool may_code;
  bool crosses_network;
  bool is_slow;  // Whether the link's measured rate is low enough for coding to save time.
};

// How one slice is coded.
struct SliceFormat {
  Dtype dtype;       // The tensor's.
  bool partial;      // The slice holds the wide type of `dtype`.
  Compression mode;  // kLossless, or a lossy mode.
  uint32_t seed;     // For stochastic rounding.
};

// Scrambles a word, so that consecutive inputs give results that pass for independent ones.
MYCOLL_HOST_DEVICE uint32_t scramble(uint32_t word) {
  word = (word ^ word >> 16) * 0x85ebca6bU;
  word = (word ^ word >> 13) * 0xc2b2ae35U;
  return word ^ word >> 16;
}

// How a job codes its messages.
struct Coding {
  uint32_t seed = 0;  // Differs between calls and between ranks.
  // On a slow link, smaller parts go plain: coding would add more latency than it saves.
  uint32_t least_part_bytes = 0;
  Dtype dtype = Dtype::kOpaque;  // The tensors' type, also if the call only moves them.
  Compression mode = Compression::kOff;
  // Whether a finished sum is quantised where it is computed. Quantising it again on its way then
  // changes nothing, so all ranks end with the same bits.
  bool quantises_results = false;

  // Whether a payload of this size can be coded, in any mode. A receiver need not check others.
  [[nodiscard]] MYCOLL_HOST_DEVICE bool applies_to(uint32_t plain_bytes) const {
    return is_floating(dtype) && plain_bytes >= kCodedBlockBytes && plain_bytes <= kMostCodedBytes;
  }

  // Whether to try coding a slice of `plain_bytes`, from a part of `part_bytes`, for `link`.
  [[nodiscard]] MYCOLL_HOST_DEVICE bool is_wanted(const LinkProfile& link, bool partial,
                                                  uint32_t plain_bytes, uint64_t part_bytes) const {
    if (!link.may_code || !applies_to(plain_bytes) || mode == Compression::kOff) return false;
    return mode == Compression::kLossless || loses_on(link.crosses_network, partial) ||
           (link.is_slow && part_bytes >= least_part_bytes);
  }

  // The format of a coded slice. `salt` must differ between the slices that a rank rounds in a job.
  [[nodiscard]] MYCOLL_HOST_DEVICE SliceFormat format_for(bool crosses_network, bool partial,
                                                          uint32_t salt = 0) const {
    return {dtype, partial, loses_on(crosses_network, partial) ? mode : Compression::kLossless,
            scramble(seed + salt)};
  }

 private:
  [[nodiscard]] MYCOLL_HOST_DEVICE bool loses_on(bool crosses_network, bool partial) const {
    const bool narrows = mode == Compression::kNarrow && partial && dtype != Dtype::kFloat32;
    return crosses_network && (narrows || quantises(mode));
  }
};

}  // namespace mycoll
