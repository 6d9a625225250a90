#pragma once

#include <utility>

#include "net/link.h"
#include "net/remote/connection.h"
#include "os/shared_memory.h"

namespace mycoll {

// A link over one lane of a Connection. Messages and credits arrive only when that connection is
// polled.
class RemoteLink final : public Link, public CodingLink {
 public:
  // If it `is_prompt`, it returns credit at once, so that the peer can always send kSlotDepth
  // messages while this rank is busy elsewhere.
  RemoteLink(Connection& connection, uint32_t lane, bool is_prompt)
      : connection_(connection),
        counts_(connection[lane]),
        layout_(connection.staging().layout),
        lane_(lane),
        is_prompt_(is_prompt) {}

  bool can_send() override { return connection_.can_send(lane_); }
  [[nodiscard]] std::byte* outgoing_slot() const override { return outgoing(counts_.sent); }
  void send(const Signature& signature, std::span<const std::byte> payload) override {
    if (lend(signature, payload)) connection_.copy_to_outbox(lane_, counts_.sent - 1);
  }
  bool lend(const Signature& signature, std::span<const std::byte> payload) override {
    const bool is_in_slot = payload.empty() || payload.data() == outgoing_slot();
    connection_.send(lane_, signature, {static_cast<uint32_t>(payload.size()), 0},
                     is_in_slot ? nullptr : payload.data());
    return !is_in_slot;
  }
  bool reclaim(std::span<const std::byte> memory) override {
    return connection_.reclaim(lane_, memory);
  }
  void replace_by_result(std::span<const std::byte> memory) override {
    connection_.replace_by_result(lane_, memory);
  }
  [[nodiscard]] bool has_loans() const override { return connection_.has_loans(lane_); }
  [[nodiscard]] bool has_dispatched() const override { return connection_.has_dispatched(lane_); }

  [[nodiscard]] bool has_arrived() const override { return counts_.consumed < counts_.arrived; }
  [[nodiscard]] Signature incoming_signature() const override { return incoming().signature; }
  [[nodiscard]] const std::byte* incoming_slot() const override {
    return connection_.staging().host + layout_.slot(lane_, counts_.consumed);
  }
  [[nodiscard]] bool is_incoming_result() const override { return incoming().is_result != 0; }
  // Credit is held back only for a message of ours to carry, so not if traffic goes one way.
  void consume() override {
    const bool has_replied = std::exchange(sent_at_last_consume_, counts_.sent) != counts_.sent;
    connection_.consume(lane_, is_prompt_ || !has_replied);
  }

  CodingLink* coding() override { return this; }
  [[nodiscard]] LinkProfile profile() const override {
    return {.may_code = true, .crosses_network = true, .is_slow = connection_.is_slow()};
  }
  void send_coded(const Signature& signature, const PayloadSize& size) override {
    connection_.send(lane_, signature, size, nullptr);
  }
  [[nodiscard]] uint32_t incoming_coded_bytes() const override { return incoming().coded_bytes(); }

  // Releases only outbox slots, and only for TCP: pages that a NIC has registered must stay, and a
  // free inbox slot may already hold part of the next message.
  void release_free_slots() override {
    if (connection_.may_pin_slots()) return;
    for (uint64_t message = counts_.sent; message < counts_.credited + kSlotDepth; ++message) {
      release_pages(outgoing(message), layout_.slot_bytes);
    }
  }

 private:
  [[nodiscard]] const Frame& incoming() const {
    return counts_.frames[counts_.consumed % kSlotDepth];
  }
  [[nodiscard]] std::byte* outgoing(uint64_t message) const {
    return connection_.staging().host + layout_.end() + layout_.slot(lane_, message);
  }

  Connection& connection_;
  const FlowControl::Lane& counts_;
  LinkLayout layout_;
  uint32_t lane_;
  bool is_prompt_;
  uint64_t sent_at_last_consume_ = 0;
};

}  // namespace mycoll
