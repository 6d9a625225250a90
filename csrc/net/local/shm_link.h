#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/layout/link_layout.h"
#include "base/layout/signature.h"
#include "net/link.h"
#include "net/local/connector.h"
#include "os/doorbell.h"
#include "os/shared_memory.h"

namespace mycoll {

// A link through shared memory.
//
// The slots of both inboxes form one pool. A receiver keeps the slot that it has just read for its
// own next message, and gives the sender a spare one instead. Reading has brought that slot into
// its cache, whereas writing any other would first fetch every cache line from the peer's core.
class ShmLink final : public Link {
 public:
  // `peer` is the peer's doorbell, which is rung for every message and credit. The doorbell and the
  // connection's regions must outlive the link.
  ShmLink(const LocalConnection& connection, const LinkLayout& layout, uint32_t lane,
          Doorbell& peer)
      : inbox_(connection.inbox->data()),
        outbox_(connection.outbox->data()),
        layout_(layout),
        lane_(lane),
        peer_(&peer) {
    for (uint32_t index = 0; index < kSlotDepth; ++index) free_[index] = in_peer_numbering(index);
  }

  bool can_send() override {
    if (sent_ == credited_ + kSlotDepth) collect_credit();
    return sent_ < credited_ + kSlotDepth;
  }
  [[nodiscard]] std::byte* outgoing_slot() const override {
    return address_of(free_[sent_ % kSlotDepth]);
  }
  void send(const Signature& signature, std::span<const std::byte> payload) override {
    if (payload.data() != outgoing_slot()) std::ranges::copy(payload, outgoing_slot());
    Header& header = header_in(outbox_, sent_);
    header.signature = signature;
    header.slot = in_peer_numbering(free_[sent_ % kSlotDepth]);
    std::atomic_ref(header.messages).store(++sent_);
    peer_->ring();
  }
  [[nodiscard]] bool has_dispatched() const override { return true; }

  [[nodiscard]] bool has_arrived() const override {
    return std::atomic_ref(header_in(inbox_, received_).messages).load() == received_ + 1;
  }
  [[nodiscard]] Signature incoming_signature() const override {
    return header_in(inbox_, received_).signature;
  }
  [[nodiscard]] const std::byte* incoming_slot() const override {
    return address_of(header_in(inbox_, received_).slot);
  }
  void consume() override {
    SlotName returned = header_in(inbox_, received_).slot;
    if (can_send()) std::swap(returned, free_[sent_ % kSlotDepth]);
    Credit& credit = credit_in(outbox_);
    credit.slots[received_ % kSlotDepth] = in_peer_numbering(returned);
    std::atomic_ref(credit.messages).store(++received_);
    peer_->ring();
  }

  void release_free_slots() override {
    collect_credit();
    for (uint64_t message = sent_; message < credited_ + kSlotDepth; ++message) {
      release_pages(address_of(free_[message % kSlotDepth]), layout_.slot_bytes);
    }
  }

 private:
  // Names a slot of the pool: ours come first, from 0, then those of the peer's inbox. Every value
  // maps to some slot, so one that comes from the peer needs no check.
  using SlotName = uint32_t;

  struct Header {
    Signature signature;
    uint64_t messages;  // Sent so far, this one included.
    SlotName slot;      // Where the payload is, in the receiver's numbering.
  };

  struct Credit {
    uint64_t messages;  // Consumed so far.
    // The slots given in return for the latest messages, by message number modulo kSlotDepth.
    std::array<SlotName, kSlotDepth> slots;
  };

  // Converts a slot's name between our numbering and the peer's.
  static SlotName in_peer_numbering(SlotName slot) {
    return (slot + kSlotDepth) % (2 * kSlotDepth);
  }

  void collect_credit() {
    Credit& credit = credit_in(inbox_);
    const uint64_t consumed = std::min(std::atomic_ref(credit.messages).load(), sent_);
    for (; credited_ < consumed; ++credited_) {
      free_[credited_ % kSlotDepth] = credit.slots[credited_ % kSlotDepth];
    }
  }

  [[nodiscard]] std::byte* address_of(SlotName slot) const {
    return (slot < kSlotDepth ? inbox_ : outbox_) + layout_.slot(lane_, slot);
  }
  [[nodiscard]] Header& header_in(std::byte* box, uint64_t message) const {
    return *reinterpret_cast<Header*>(box + layout_.header(lane_, message));
  }
  [[nodiscard]] Credit& credit_in(std::byte* box) const {
    return *reinterpret_cast<Credit*>(box + layout_.credit(lane_));
  }

  std::byte* inbox_;
  std::byte* outbox_;
  LinkLayout layout_;
  uint32_t lane_;
  Doorbell* peer_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  uint64_t credited_ = 0;
  // The slots for our next messages, by message number modulo kSlotDepth.
  std::array<SlotName, kSlotDepth> free_{};
};

}  // namespace mycoll
