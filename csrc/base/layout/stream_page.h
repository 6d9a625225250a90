// The semaphores by which the stream-ordered executor's CUDA streams, on the ranks of one host,
// wait for each other.
//
// A CUDA graph replays the values that it captured, so no word can be a counter: each is set by one
// side and reset by the other. The words lie in host memory, where a watchdog can read and override
// them.
#pragma once

#include <cstdint>

#include "base/layout/link_layout.h"
#include "base/layout/signature.h"

namespace mycoll {

// A stream waits until these 64 bits, as a signed number, are at least some positive value.
// `forced` is the upper half, so the host can open or shut the semaphore whatever `value` is.
struct alignas(8) Semaphore {
  static constexpr int32_t kForcedOpen = 1;
  static constexpr int32_t kForcedShut = INT32_MIN / 2;

  uint32_t value;  // Written by streams.
  int32_t forced;  // Written by the host: zero, kForcedOpen or kForcedShut.
};

// The semaphores for one slot of the link to a peer. A stream can only wait for "at least", so a
// call's first message on a link sets `filled` to a digest of its signature and `negated` to the
// negative of that. Only the same digest passes both waits.
struct StreamSlot {
  Semaphore filled;
  Semaphore negated;
  Signature signature;  // The sender's, so that the host can report a mismatch.
  Semaphore credit;     // Set while the peer's slot of this number is free for us to write.
};

// What a stream is doing, for the watchdog. The stream writes it as one word, which is never zero.
struct StreamMark {
  enum Kind : uint8_t { kIdle = 1, kMoving, kAwaitsCredit, kAwaitsMessage, kAwaitsFirstMessage };

  uint64_t kind : 3;
  uint64_t slot : 1;
  uint64_t peer : 5;
  uint64_t bytes : 55;  // Signature::bytes of the awaited message.
};

// One rank's words for the stream-ordered executor. It is part of the rank's StatusPage.
struct StreamPage {
  static constexpr int kMostRanks = 32;

  uint64_t identity;  // The packed CallIdentity of the stream's latest call.
  uint64_t mark;      // The latest StreamMark. The watchdog zeroes it each time it reads it.
  // Every call ends by waiting for this semaphore. It is shut on all ranks before any rank's other
  // semaphores are forced open, because from then on that rank sends invalid data.
  Semaphore gate;
  StreamSlot slots[kMostRanks][kSlotDepth];  // By peer.
};

}  // namespace mycoll
