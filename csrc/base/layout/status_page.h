// Host memory that a rank's kernels and the peers on its host can reach, so that ending a wait
// anywhere takes one plain store.
#pragma once

#include <cstdint>

#include "base/layout/signature.h"
#include "base/layout/step.h"
#include "base/layout/stream_page.h"

namespace mycoll {

// Why a wait was given up, in rising order of how much that explains.
enum class ErrorKind : uint32_t { kNone, kAborted, kTimeout, kPeerGone, kMismatch };

struct ErrorRecord {
  ErrorKind kind;  // A kernel writes this last.
  int32_t peer;
  Signature ours;
  Signature theirs;  // For kMismatch.
};

// What a kernel that has waited for milliseconds shows. The host clears it when it looks.
struct KernelStall {
  uint64_t identity;
  uint32_t peer;
};

struct StatusPage {
  static constexpr uint32_t kAwaitedPlaces = 32;

  // Written by any rank: zero, or one more than the rank whose report says what went wrong.
  uint32_t aborted_by;

  // Written by the owner's host.
  uint32_t kernels_may_end;  // Until then, one that has failed holds up the users of its result.
  uint64_t timeout_ns;
  uint32_t gone_peers[kMaxRanks / 32];  // A bit for each rank that kernels need not wait for.

  // Written by the owner's kernels.
  ErrorRecord cuda_error;
  KernelStall stalled_collective;
  KernelStall stalled_message;
  uint32_t awaited[kAwaitedPlaces];  // One more than each such rank, by its lowest bits.
  uint64_t cuda_waited_ns;

  StreamPage stream;
};

}  // namespace mycoll
