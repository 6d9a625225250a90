// The status page: host memory that a rank's kernels and the other ranks on its host all map, so
// that one plain store ends a wait anywhere.
#pragma once

#include <cstdint>

#include "base/layout/signature.h"
#include "base/layout/step.h"
#include "base/layout/stream_page.h"

namespace mycoll {

// Why a wait was given up, in rising order of how much that explains.
enum class ErrorKind : uint32_t {
  kNone,
  kAborted,
  kTimeout,
  kPeerGone,
  kMismatch,
  kMalformed,  // A kernel could not decode a peer's payload. No other rank is asked about that.
};

// A failed wait: why it failed, the rank that it waited for, and the call that it belonged to.
struct ErrorRecord {
  ErrorKind kind;  // A kernel writes this last, so the rest is valid once it is not kNone.
  int32_t peer;
  Signature ours;
  Signature theirs;  // The peer's signature, for kMismatch.
};

// Posted by a kernel that has waited for milliseconds: its call's packed CallIdentity, and the rank
// that it waits for. The watchdog zeroes `identity` each time it reads it.
struct KernelStall {
  uint64_t identity;
  uint32_t peer;
};

// Names a kernel of sends and receives, which can time out only once the program waits for it.
struct MessageTicket {
  // Each link (a peer and a direction) has a slot in the status page. Links beyond this many share
  // slots, so that waiting for one of them also counts for another.
  static constexpr uint32_t kSlots = 64;

  uint64_t slots = 0;   // A bit for the slot of each link that the kernel uses.
  uint64_t number = 0;  // Rises with each launch of the group's messages.
};

struct StatusPage {
  static constexpr uint32_t kAwaitedEntries = 32;

  // Written by any rank on the host: zero until the group is aborted, then one more than the rank
  // whose report says what went wrong.
  uint32_t aborted_by;

  // Written by the owner's host threads.
  uint32_t kernels_may_end;  // While zero, a failed kernel spins, so that nothing uses its result.
  uint64_t timeout_ns;
  // The answer to `expired_timeout_ns`: nonzero if that whole time counts. Only the host knows that
  // the job was suspended, or that a slow link still moves.
  uint32_t may_time_out;
  uint32_t gone_peers[kMaxRanks / 32];  // A bit for each awaited rank that has left or died.
  // By slot: the program waits for the messages up to this MessageTicket::number.
  uint64_t awaited_messages[MessageTicket::kSlots];
  uint32_t is_leaving;             // Nonzero while the rank gives its last calls time to finish.
  uint32_t has_stopped_receiving;  // Nonzero once the leaving rank will take no more messages.

  // Written by the owner's kernels.
  ErrorRecord cuda_error;
  KernelStall stalled_collective;
  KernelStall stalled_message;
  // The ranks that stalled kernels wait for: rank + 1, at index rank % kAwaitedEntries. The
  // watchdog zeroes each entry as it reads it, and answers in `gone_peers`.
  uint32_t awaited[kAwaitedEntries];
  uint64_t cuda_waited_ns;  // The total time that kernels have waited for peers.
  // The timeout of a kernel that has waited for longer. The watchdog zeroes it as it reads it.
  uint64_t expired_timeout_ns;
  // One more than the peer of a message that nothing waits for, and that has not moved for longer
  // than the timeout. The watchdog zeroes it as it reads it.
  uint32_t overdue_peer;
  // By slot: set while the rank is leaving, for all links of a kernel that nothing waits for and
  // that has not moved for a second. The host zeroes each entry as it reads it.
  uint32_t stuck_messages[MessageTicket::kSlots];

  StreamPage stream;
};

}  // namespace mycoll
