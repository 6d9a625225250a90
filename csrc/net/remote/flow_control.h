#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/layout/link_layout.h"
#include "base/layout/signature.h"

namespace mycoll {

// The header that travels between hosts. It returns credit, and may announce a message. It names no
// address: a lane's messages fill its slots in turn.
struct Frame {
  // The lane of a connection's last frame, which tells its orderly end from a broken link.
  static constexpr uint16_t kFarewell = UINT16_MAX;

  Signature signature;  // Zero if there is no message.
  uint64_t consumed;    // How many messages the frame's sender has consumed on this lane.
  uint32_t bytes;       // The payload's size on the wire: at most a slot.
  uint16_t lane;
  uint16_t is_coded : 1;
  uint16_t is_split : 1 = 0;   // For TCP: the payload is spread over several paths.
  uint16_t is_result : 1 = 0;  // See Link::replace_by_result().
  uint16_t unused : 13 = 0;    // Padding would leak memory.

  [[nodiscard]] bool has_message() const { return signature.identity != 0; }
  [[nodiscard]] uint32_t coded_bytes() const { return is_coded != 0 ? bytes : 0; }
};

// Counts the messages and credits of one connection, by lane, and checks the peer's frames against
// them.
class FlowControl {
 public:
  // What it takes to send a message again after a break.
  struct Outgoing {
    Frame frame;
    const std::byte* source;   // Null if the payload is in its outbox slot.
    uint32_t copied = 0;       // The bytes that have been copied from `source` to that slot.
    bool is_recalled = false;  // The owner of `source` is waiting to have it back.

    [[nodiscard]] bool is_loan() const { return source != nullptr; }
    [[nodiscard]] bool borrows_from(std::span<const std::byte> memory) const {
      return is_loan() && source < memory.data() + memory.size() &&
             memory.data() < source + frame.bytes;
    }
  };

  struct Lane {
    uint64_t sent = 0;         // Our messages.
    uint64_t credited = 0;     // Our messages that the peer has consumed.
    uint64_t arrived = 0;      // The peer's messages that are complete in our inbox.
    uint64_t consumed = 0;     // The peer's messages that we have consumed.
    uint64_t announced = 0;    // The value of `consumed` that the peer was last sent.
    uint64_t last_ticket = 0;  // What NetTransport::post() returned for our last message.
    // The frames of the messages in our inbox, by message number modulo kSlotDepth.
    std::array<Frame, kSlotDepth> frames{};
    // Our messages that the peer may not have consumed, by number modulo kSlotDepth.
    std::array<Outgoing, kSlotDepth> outgoing{};
  };

  explicit FlowControl(const LinkLayout& layout) : layout_(layout), lanes_(layout.lanes) {}

  Lane& operator[](uint32_t lane) { return lanes_[lane]; }
  const Lane& operator[](uint32_t lane) const { return lanes_[lane]; }

  // The offset in the inbox at which an incoming frame's payload belongs. Throws an Error if the
  // frame's lane, size or credit is out of range, or if the peer had no credit to send it.
  [[nodiscard]] uint32_t offset_of(const Frame& frame) const {
    if (frame.lane == Frame::kFarewell && frame.bytes == 0) return 0;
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

  // Counts an incoming frame, whose payload must already be in the inbox. Throws an Error for a
  // frame that offset_of() rejects.
  void record(const Frame& frame) {
    std::ignore = offset_of(frame);
    ++frames_;
    has_peer_finished_ = frame.lane == Frame::kFarewell;
    if (has_peer_finished_) return;
    Lane& lane = lanes_[frame.lane];
    lane.credited = frame.consumed;
    if (!frame.has_message()) return;
    count_calls(lane, frame.signature.identity);
    lane.frames[lane.arrived++ % kSlotDepth] = frame;
    last_identity_ = frame.signature.identity;
  }

  // Has an outgoing frame return its lane's credit. Frames must be posted in the order of these
  // calls.
  void stamp(Frame& frame) {
    Lane& lane = lanes_[frame.lane];
    frame.consumed = lane.announced = lane.consumed;
  }

  // Whether the peer may soon wait for credit that we owe: it has none left on such a lane, or its
  // present or last call has sent several messages on one lane, as a ring or a large call does.
  [[nodiscard]] bool is_credit_urgent() const {
    return calls_since_stream_ < 2 || std::ranges::any_of(
                                          lanes_,
                                          [](const Lane& lane) {
                                            return lane.consumed > lane.announced &&
                                                   lane.arrived == lane.announced + kSlotDepth;
                                          });
  }
  [[nodiscard]] uint64_t frames_recorded() const { return frames_; }
  [[nodiscard]] bool has_peer_finished() const { return has_peer_finished_; }
  // Whether the peer is known to have consumed all our messages.
  [[nodiscard]] bool is_settled() const {
    return std::ranges::all_of(lanes_, [](const Lane& lane) { return lane.credited == lane.sent; });
  }

  // How many messages have arrived on each lane, for the peer's first_missing(). The lowest byte of
  // a count is enough, since the peer is at most kSlotDepth ahead.
  [[nodiscard]] std::string arrivals() const {
    std::string counts;
    for (const Lane& lane : lanes_) counts += static_cast<char>(lane.arrived);
    return counts;
  }
  // The number of the lane's first message that the peer lacks after a break. Throws an Error if
  // the peer asks for one that it has consumed, or claims one that was never sent.
  [[nodiscard]] uint64_t first_missing(uint32_t lane, std::string_view peers_arrivals) const {
    const Lane& counts = lanes_[lane];
    if (peers_arrivals.size() == lanes_.size()) {
      const auto missing =
          static_cast<uint8_t>(counts.sent - static_cast<uint8_t>(peers_arrivals[lane]));
      if (missing <= counts.sent - counts.credited) return counts.sent - missing;
    }
    throw Error("the peer's count of messages breaks the rules of flow control");
  }

  // The Signature::identity of the latest message to arrive, or zero if none has since the last
  // call.
  uint64_t take_last_identity() { return std::exchange(last_identity_, 0); }

 private:
  // For a message of the call `identity` that is about to arrive on `lane`.
  void count_calls(const Lane& lane, uint64_t identity) {
    if (std::exchange(latest_call_, identity) != identity) ++calls_since_stream_;
    if (lane.frames[(lane.arrived - 1) % kSlotDepth].signature.identity == identity)
      calls_since_stream_ = 0;
  }

  LinkLayout layout_;
  std::vector<Lane> lanes_;
  uint64_t frames_ = 0;
  uint64_t last_identity_ = 0;
  uint64_t latest_call_ = 0;
  // The calls that have begun since the last one that sent several messages on one lane.
  uint64_t calls_since_stream_ = 2;
  bool has_peer_finished_ = false;
};

}  // namespace mycoll
