#pragma once

#include <array>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/layout/link_layout.h"
#include "base/layout/signature.h"

namespace mycoll {

// Announces a message, or only returns credit. It names no address: a lane's messages fill its
// slots in turn.
struct Frame {
  Signature signature;  // Zero if there is no message.
  uint64_t consumed;    // How many of the receiver's messages on this lane we are done with.
  uint32_t lane;
  uint32_t bytes;  // Of the payload: at most a slot.

  [[nodiscard]] bool has_message() const { return signature.identity != 0; }
};

// Counts the messages between this rank and a remote one, and holds the peer to the rules.
class FlowControl {
 public:
  struct Lane {
    uint64_t sent = 0;
    uint64_t credited = 0;  // Of those, consumed by the peer.
    uint64_t arrived = 0;
    uint64_t consumed = 0;
    uint64_t announced = 0;    // What the peer has been told of `consumed`.
    uint64_t last_ticket = 0;  // The wire's, for our last message.
    std::array<Signature, kSlotDepth> signatures{};
  };

  explicit FlowControl(const LinkLayout& layout) : layout_(layout), lanes_(layout.lanes) {}

  Lane& operator[](uint32_t lane) { return lanes_[lane]; }
  const Lane& operator[](uint32_t lane) const { return lanes_[lane]; }

  // Where in the inbox a frame's payload belongs. Throws an Error unless the frame is in order.
  [[nodiscard]] uint32_t offset_of(const Frame& frame) const {
    if (frame.lane >= lanes_.size() ||
        frame.bytes > (frame.has_message() ? layout_.slot_bytes : 0)) {
      throw Error(
          concat("a frame of ", frame.bytes, " bytes for lane ", frame.lane, " is out of bounds"));
    }
    const Lane& lane = lanes_[frame.lane];
    if (frame.consumed < lane.credited || frame.consumed > lane.sent ||
        (frame.has_message() && lane.arrived == lane.announced + kSlotDepth)) {
      throw Error("a frame breaks the rules of flow control");
    }
    return layout_.slot(frame.lane, lane.arrived);
  }

  // To be called once the payload is in place.
  void record(const Frame& frame) {
    std::ignore = offset_of(frame);
    Lane& lane = lanes_[frame.lane];
    lane.credited = frame.consumed;
    if (!frame.has_message()) return;
    lane.signatures[lane.arrived++ % kSlotDepth] = frame.signature;
    last_identity_ = frame.signature.identity;
  }

  // That of the last message to arrive since this was last asked, or zero.
  uint64_t take_last_identity() { return std::exchange(last_identity_, 0); }

 private:
  LinkLayout layout_;
  std::vector<Lane> lanes_;
  uint64_t last_identity_ = 0;
};

}  // namespace mycoll
