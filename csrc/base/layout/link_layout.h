// Where things lie in an inbox: the memory that one rank reads and exactly one peer writes.
//
// For each lane it holds a ring of slots with their headers, and the credit counter with which the
// peer reports how many of *our* messages it has consumed. So ranks only ever write to remote
// memory and poll their own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/collective.h"
#include "base/portable.h"

namespace mycoll {

// The fewest slots with which a ring algorithm cannot deadlock, and so the least cache traffic.
inline constexpr uint32_t kSlotDepth = 2;

// An inbox begins with room for the test write that proves its transport.
inline constexpr uint32_t kProbeBytes = 256;

// The unit in which a GPU's threads move data.
inline constexpr uint32_t kPackBytes = 16;
inline constexpr uint32_t kWarpSize = 32;

// Slots, and so slices, are multiples of this.
inline constexpr uint32_t kSlotGranule = kWarpSize * kPackBytes;

// LL128 sends so much in a granule.
inline constexpr uint32_t kLl128TileBytes = kSlotGranule / 128 * 120;

// Offsets into an inbox, which is a few megabytes. `message` counts the messages that a lane's link
// has carried.
struct LinkLayout {
  static constexpr uint32_t kLineBytes = 64;
  static constexpr uint32_t kControlBytes = 256;
  static_assert((kSlotDepth + 2) * kLineBytes <= kControlBytes);

  uint32_t begin;
  uint32_t lanes;
  uint32_t slot_bytes;
  uint32_t ll_payload_bytes;  // An LL slot is twice as large, for its flags.
  uint32_t ll128_slot_bytes = 0;

  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t credit(uint32_t lane) const { return lane_begin(lane); }
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t header(uint32_t lane, uint64_t message) const {
    return lane_begin(lane) + (1 + slot_index(message)) * kLineBytes;
  }
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t offer(uint32_t lane) const {
    return lane_begin(lane) + (1 + kSlotDepth) * kLineBytes;
  }
  // Each protocol has slots of its own, or one's payload could pass for another's flag.
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t slot(uint32_t lane, uint64_t message) const {
    return lane_begin(lane) + kControlBytes + slot_index(message) * slot_stride();
  }
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t slot(uint32_t lane, uint64_t message,
                                                 Protocol protocol) const {
    return slot(lane, message) + (protocol != Protocol::kSimple ? slot_bytes : 0) +
           (protocol == Protocol::kLl128 ? 2 * ll_payload_bytes : 0);
  }
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t slot_stride() const {
    return slot_bytes + 2 * ll_payload_bytes + ll128_slot_bytes;
  }
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t end() const { return lane_begin(lanes); }

 private:
  [[nodiscard]] MYCOLL_HOST_DEVICE static uint32_t slot_index(uint64_t message) {
    return static_cast<uint32_t>(message % kSlotDepth);
  }
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t lane_begin(uint32_t lane) const {
    return begin + lane * (kControlBytes + kSlotDepth * slot_stride());
  }
};

}  // namespace mycoll
