#pragma once

#include <cstddef>
#include <span>

#include "base/layout/coding.h"
#include "base/layout/signature.h"

namespace mycoll {

// The further functions of a Link that can carry coded slices.
class CodingLink {
 public:
  virtual ~CodingLink() = default;

  [[nodiscard]] virtual LinkProfile profile() const = 0;
  // As Link::send(), for a payload that was coded into Link::outgoing_slot().
  virtual void send_coded(const Signature& signature, const PayloadSize& size) = 0;
  // The size of the next incoming payload if it is coded, and else zero. At most a slot.
  [[nodiscard]] virtual uint32_t incoming_coded_bytes() const = 0;
};

// The CPU executor's end of one lane to a peer, in both directions, over any transport.
//
// A message is a signature and a payload of at most one slot. Messages arrive in order, and a
// sender may be up to kSlotDepth messages ahead of what the receiver has consumed. No function
// blocks, and one thread at a time may use a link. A link does not report a lost peer; Health does.
class Link {
 public:
  virtual ~Link() = default;

  // Whether the peer has room for another message. Must be true before outgoing_slot() or send().
  virtual bool can_send() = 0;
  // The buffer for the next message's payload. Building the payload here saves send() a copy.
  [[nodiscard]] virtual std::byte* outgoing_slot() const = 0;
  // Sends a message. `payload` either starts at outgoing_slot(), or is other memory that need not
  // outlive this call.
  virtual void send(const Signature& signature, std::span<const std::byte> payload) = 0;
  // As send(), for a payload that stays as it is until it has been reclaimed. That saves a copy on
  // a link that must be able to send it again. Returns whether the link has borrowed it.
  virtual bool lend(const Signature& signature, std::span<const std::byte> payload) {
    send(signature, payload);
    return false;
  }
  // Asks for the lent payloads that overlap `memory`, or for all if it is empty, and returns
  // whether their loans have ended. If not, ask again later: they end without the peer's help,
  // once the messages are dispatched.
  virtual bool reclaim(std::span<const std::byte> /*memory*/) { return true; }
  // For an input that was lent for a fold which the peer makes too: says that `memory`, without
  // having been reclaimed, now holds that fold's result. It stays on loan, and if the message is
  // lost, the peer gets the result instead.
  virtual void replace_by_result(std::span<const std::byte> /*memory*/) {}
  // Whether any lent payload has yet to be reclaimed.
  [[nodiscard]] virtual bool has_loans() const { return false; }
  // Whether all messages sent so far would reach the peer even if this process ended now.
  [[nodiscard]] virtual bool has_dispatched() const = 0;

  // Whether the next incoming message is complete. Must be true before incoming_signature(),
  // incoming_slot() or consume().
  [[nodiscard]] virtual bool has_arrived() const = 0;
  // The signature of the next incoming message.
  [[nodiscard]] virtual Signature incoming_signature() const = 0;
  // The payload of the next incoming message, valid until consume(). The link does not give its
  // length, which the receiver knows from its own plan.
  [[nodiscard]] virtual const std::byte* incoming_slot() const = 0;
  // Whether that payload is a result in the place of the peer's input; see replace_by_result().
  [[nodiscard]] virtual bool is_incoming_result() const { return false; }
  // Finishes with the next incoming message, and so lets the peer send another. This may change
  // outgoing_slot(), so send a payload that was built there first.
  virtual void consume() = 0;

  // Null if the link carries only plain slices.
  virtual CodingLink* coding() { return nullptr; }

  // Gives the memory of free slots back to the system, until they are next written. Called on idle
  // links. An implementation may do nothing.
  virtual void release_free_slots() = 0;
};

}  // namespace mycoll
