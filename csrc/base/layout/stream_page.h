// The words by which the streams of a host's ranks wait for each other.
//
// A graph replays the very values that it captured, so nothing here counts: each word is set by one
// side and reset by the other. They lie in host memory, where a watchdog can read and overrule
// them.
#pragma once

#include <cstdint>

#include "base/layout/link_layout.h"
#include "base/layout/signature.h"

namespace mycoll {

// A stream waits until these 64 bits, as a signed number, are at least some positive value.
struct alignas(8) Semaphore {
  static constexpr int32_t kForcedOpen = 1;
  static constexpr int32_t kForcedShut = INT32_MIN / 2;

  uint32_t value;  // Written by streams.
  int32_t forced;  // Written by hosts.
};

// A stream can only ask for "at least", so a call's first message on a link sets `filled` to a
// digest of its signature and `negated` to the negative of that. Only the same digest passes both.
struct StreamSlot {
  Semaphore filled;
  Semaphore negated;
  Signature signature;  // For the report.
  Semaphore room;       // In the peer's slot of this number.
};

// What a stream is doing. It writes this as one word, which is never zero.
struct StreamMark {
  enum Kind : uint8_t { kIdle = 1, kMoving, kAwaitsRoom, kAwaitsMessage, kAwaitsFirstMessage };

  uint64_t kind : 3;
  uint64_t slot : 1;
  uint64_t peer : 5;
  uint64_t bytes : 55;  // Of the signature.
};

struct StreamPage {
  static constexpr int kMostRanks = 32;

  uint64_t identity;  // Of the latest call.
  uint64_t mark;      // The host clears it when it looks.
  // Every call ends by passing this. It is shut before any rank's other semaphores are forced open,
  // because from then on that rank sends nonsense.
  Semaphore gate;
  StreamSlot slots[kMostRanks][kSlotDepth];  // By peer.
};

}  // namespace mycoll
