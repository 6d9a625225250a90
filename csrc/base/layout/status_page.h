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

struct StatusPage {
  static constexpr uint32_t kAwaitedEntries = 32;

  // Written by any rank on the host: zero until the group is aborted, then one more than the rank
  // whose report says what went wrong.
  uint32_t aborted_by;

  // Written by the owner's host threads.
  uint32_t kernels_may_end;  // While zero, a failed kernel spins, so that nothing uses its result.
  uint64_t timeout_ns;
  uint32_t gone_peers[kMaxRanks / 32];  // A bit for each awaited rank that has left or died.

  // Written by the owner's kernels.
  ErrorRecord cuda_error;
  KernelStall stalled_collective;
  KernelStall stalled_message;
  // The ranks that stalled kernels wait for: rank + 1, at index rank % kAwaitedEntries. The
  // watchdog zeroes each entry as it reads it, and answers in `gone_peers`.
  uint32_t awaited[kAwaitedEntries];
  uint64_t cuda_waited_ns;  // The total time that kernels have waited for peers.

  StreamPage stream;
};

}  // namespace mycoll
