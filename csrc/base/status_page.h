// A page of shared memory that a rank, its kernels and the peers on its host can all reach, so that
// ending a wait anywhere takes one plain store.
#pragma once

#include <cstdint>

#include "base/signature.h"
#include "base/step.h"

namespace mycoll {

// Why a wait was given up.
enum class Trouble : uint32_t { kNone, kAborted, kPeerGone, kTimeout, kMismatch };

struct Incident {
  Trouble trouble;  // A kernel writes this last.
  int32_t peer;
  Signature ours;
  Signature theirs;  // For kMismatch.
};

struct StatusPage {
  // Written by any rank: zero, or one more than the rank whose `report` says what went wrong.
  uint32_t aborted_by;

  // Written by the owner's host.
  uint32_t left;  // Destroyed the group in good order.
  uint32_t
      gone_peers[kMaxRanks / 32];  // A bit for each rank that the kernels should stop waiting for.
  uint64_t timeout_ns;
  uint64_t stalled_cpu_call;  // The identity of the last collective that had to wait long.
  char report[1024];

  // Written by the owner's kernels.
  uint64_t stalled_cuda_call;
  uint32_t cuda_stalled;  // Asks the host to look after the peers; the host clears it.
  Incident cuda_incident;
};

}  // namespace mycoll
