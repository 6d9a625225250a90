#pragma once

#include <cstddef>
#include <span>

#include "base/layout/signature.h"

namespace mycoll {

// The CPU's end of one lane to a peer, in both directions, over any transport. Messages arrive in
// order, and kSlotDepth of them may be unconsumed. No call blocks.
class Link {
 public:
  virtual ~Link() = default;

  virtual bool can_send() = 0;
  // A payload that is made here is not copied again.
  [[nodiscard]] virtual std::byte* outgoing_slot() const = 0;
  virtual void send(const Signature& signature, std::span<const std::byte> payload) = 0;
  // Whether all that was sent no longer depends on this process.
  [[nodiscard]] virtual bool has_dispatched() const = 0;

  [[nodiscard]] virtual bool has_arrived() const = 0;
  [[nodiscard]] virtual Signature incoming_signature() const = 0;
  [[nodiscard]] virtual const std::byte* incoming_slot() const = 0;
  // This may change outgoing_slot().
  virtual void consume() = 0;

  // Gives the memory of free slots back to the system, until they are next written.
  virtual void release_free_slots() = 0;
};

}  // namespace mycoll
