// The layout of an inbox: the memory that one rank reads and exactly one peer writes.
//
// For each lane, an inbox holds a ring of slots with their headers, and the credit counter with
// which the peer reports how many of *our* messages it has consumed. So ranks only ever write to
// remote memory and poll their own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/collective.h"
#include "base/portable.h"

namespace mycoll {

// Slots for each lane of a link. Two are the fewest with which a ring algorithm cannot deadlock,
// and so cause the least cache traffic.
inline constexpr uint32_t kSlotDepth = 2;

// Bytes reserved at the start of an inbox for the test write that proves its transport works.
inline constexpr uint32_t kProbeBytes = 256;

// A pack is the unit in which a GPU's threads move data.
inline constexpr uint32_t kPackBytes = 16;
inline constexpr uint32_t kWarpSize = 32;

// The size of a slot, and so of a full slice, is a multiple of this: one pack for each thread of a
// warp.
inline constexpr uint32_t kSlotGranule = kWarpSize * kPackBytes;

// The payload that LL128 fits into kSlotGranule bytes: 120 in each line of 128.
inline constexpr uint32_t kLl128TileBytes = kSlotGranule / 128 * 120;

// Computes byte offsets into an inbox, which is a few megabytes and so needs only 32 bits. A
// `message` is a message's number on its lane's link, counted from zero.
struct LinkLayout {
  static constexpr uint32_t kLineBytes = 64;
  static constexpr uint32_t kControlBytes = 256;
  static_assert((kSlotDepth + 2) * kLineBytes <= kControlBytes);

  uint32_t begin;  // The offset of lane 0.
  uint32_t lanes;
  uint32_t slot_bytes;        // Of a slot of the Simple protocol.
  uint32_t ll_payload_bytes;  // An LL slot is twice as large, for its flags.
  uint32_t ll128_slot_bytes = 0;

  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t credit(uint32_t lane) const { return lane_begin(lane); }
  // A header's two packs lie in different sectors of 32 bytes. A GPU's reads of one sector of host
  // memory take turns, each for a round trip over PCIe, whereas those of two sectors overlap.
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t header(uint32_t lane, uint64_t message) const {
    return payload_size(lane, message) + kPackBytes;
  }
  // Where the message's PayloadSize is, ahead of its header, on a link that may carry coded slices.
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t payload_size(uint32_t lane, uint64_t message) const {
    return lane_begin(lane) + (1 + slot_index(message)) * kLineBytes;
  }
  // Where the peer writes its BufferOffer for a zero-copy call.
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t offer(uint32_t lane) const {
    return lane_begin(lane) + (1 + kSlotDepth) * kLineBytes;
  }
  // The offset of a message's slot; Simple's, unless a protocol is given. Each protocol has slots
  // of its own, so that one protocol's payload cannot be mistaken for another's flag.
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t slot(uint32_t lane, uint64_t message) const {
    return lane_begin(lane) + kControlBytes + slot_index(message) * slot_stride();
  }
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t slot(uint32_t lane, uint64_t message,
                                                 Protocol protocol) const {
    return slot(lane, message) + (protocol != Protocol::kSimple ? slot_bytes : 0) +
           (protocol == Protocol::kLl128 ? 2 * ll_payload_bytes : 0);
  }
  // The offset, not in an inbox but in a rank's MulticastSlots, of the slot for the `number`th
  // multicast that a call makes on `lane`.
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t multicast_slot(uint32_t lane, uint32_t number) const {
    return (lane * kSlotDepth + slot_index(number)) * slot_bytes;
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
