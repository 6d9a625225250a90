#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/link_layout.h"
#include "base/signature.h"
#include "net/connector.h"
#include "net/doorbell.h"

namespace mycoll {

// The CPU's end of one lane of a connection, in both directions. No call blocks.
class HostLink {
 public:
  HostLink(const Connection& connection, const LinkLayout& layout, uint32_t lane, Doorbell& peer)
      : inbox_(connection.inbox->data()),
        outbox_(connection.outbox->data()),
        layout_(layout),
        lane_(lane),
        peer_(&peer) {}

  [[nodiscard]] bool can_send() {
    if (sent_ < credit_ + kSlotDepth) return true;
    credit_ = credit_in(inbox_).load();
    return sent_ < credit_ + kSlotDepth;
  }
  [[nodiscard]] std::byte* outgoing_slot() const { return outbox_ + layout_.slot(lane_, sent_); }
  void send(const Signature& signature) {
    Header& header = header_in(outbox_, sent_);
    header.signature = signature;
    std::atomic_ref(header.messages).store(++sent_);
    peer_->ring();
  }

  [[nodiscard]] bool has_arrived() const {
    return std::atomic_ref(header_in(inbox_, received_).messages).load() == received_ + 1;
  }
  [[nodiscard]] Signature incoming_signature() const {
    return header_in(inbox_, received_).signature;
  }
  [[nodiscard]] const std::byte* incoming_slot() const {
    return inbox_ + layout_.slot(lane_, received_);
  }
  void consume() {
    credit_in(outbox_).store(++received_);
    peer_->ring();
  }

 private:
  struct Header {
    Signature signature;
    uint64_t messages;  // Sent so far, this one included.
  };

  [[nodiscard]] Header& header_in(std::byte* box, uint64_t message) const {
    return *reinterpret_cast<Header*>(box + layout_.header(lane_, message));
  }
  [[nodiscard]] std::atomic_ref<uint64_t> credit_in(std::byte* box) const {
    return std::atomic_ref(*reinterpret_cast<uint64_t*>(box + layout_.credit(lane_)));
  }

  std::byte* inbox_;
  std::byte* outbox_;
  LinkLayout layout_;
  uint32_t lane_;
  Doorbell* peer_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  uint64_t credit_ = 0;
};

}  // namespace mycoll
