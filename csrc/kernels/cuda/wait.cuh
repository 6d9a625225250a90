// The kernels' one spin loop, wait_for(), and how it ends on an abort, a timeout or a lost peer.
#pragma once

#include "base/layout/launch.h"

namespace mycoll::device {

// Makes an access to `word` volatile, because the host or another block reads or writes it too.
template <class T>
__device__ __forceinline__ volatile T& shared_with_host(T& word) {
  return word;
}

__device__ __forceinline__ uint64_t now_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// The number of this thread's worker in the grid. A worker is one row (threadIdx.y) of a block.
// The GPU starts blocks in order, so the lowest lanes run even while only some blocks have an SM.
__device__ __forceinline__ uint32_t worker_number() {
  return blockIdx.x * blockDim.y + threadIdx.y;
}

// A wait is timed only once it has spun for a hundred microseconds or so. The status page is read
// only every few milliseconds, since host memory is slow to read.
inline constexpr uint32_t kSpinsBetweenTimings = 256;
inline constexpr uint32_t kSpinsBetweenChecks = 32 * kSpinsBetweenTimings;

// Adds the time from `since` until now to the group's waiting time, less what has been counted
// already. Only the kernel's first worker counts.
__device__ __forceinline__ void count_wait(const LaunchHeader& launch, uint64_t since) {
  const bool leads_warp = (__activemask() & ((1U << threadIdx.x % warpSize) - 1)) == 0;
  if (worker_number() != 0 || !leads_warp) return;
  const uint64_t now = now_ns();
  const uint64_t from = max(uint64_t{atomicMax(&launch.group->waited_until, now)}, since);
  if (from >= now) return;
  if (!launch.is_timed) atomicAdd(&launch.group->busy, now - from);
  shared_with_host(launch.status->cuda_waited_ns) =
      atomicAdd(&launch.group->waited, now - from) + (now - from);
}

// The lowest of a set of MessageTicket::slots.
__device__ __forceinline__ uint32_t first_slot(uint64_t slots) {
  return __ffsll(static_cast<long long>(slots)) - 1;
}

// Whether the kernel is one of sends and receives that the program does not wait for.
__device__ __forceinline__ bool is_unawaited(const LaunchHeader& launch) {
  for (uint64_t slots = launch.ticket.slots; slots != 0; slots &= slots - 1) {
    if (shared_with_host(launch.status->awaited_messages[first_slot(slots)]) >=
        launch.ticket.number)
      return false;
  }
  return launch.ticket.slots != 0;
}

// Tells a host that is leaving the group that it need not wait for this kernel's messages.
__device__ __forceinline__ void post_stuck(const LaunchHeader& launch) {
  for (uint64_t slots = launch.ticket.slots; slots != 0; slots &= slots - 1) {
    shared_with_host(launch.status->stuck_messages[first_slot(slots)]) = 1;
  }
}

// Whether `duration_ns` have passed since `since`. Signed, because the timer can be set back.
__device__ __forceinline__ bool has_passed(uint64_t duration_ns, uint64_t since) {
  return static_cast<int64_t>(now_ns() - since) > static_cast<int64_t>(duration_ns);
}

// Called now and then during a long wait: counts its time and, every kSpinsBetweenChecks, posts the
// stall in the status page. Returns why the wait should be given up, or kNone to go on.
__device__ __noinline__ inline ErrorKind diagnose(const LaunchHeader& launch, uint64_t identity,
                                                  uint32_t peer, uint64_t stalled_since,
                                                  uint32_t spins) {
  count_wait(launch, stalled_since);
  if (spins % kSpinsBetweenChecks != 0) return ErrorKind::kNone;
  StatusPage& status = *launch.status;
  if (shared_with_host(launch.group->stopped) != 0 || shared_with_host(status.aborted_by) != 0) {
    return ErrorKind::kAborted;
  }
  const bool is_in_background = is_unawaited(launch);
  if (is_in_background && shared_with_host(status.is_leaving) != 0) {
    constexpr uint64_t kStuckAfterNs = 1'000'000'000;
    if (has_passed(kStuckAfterNs, stalled_since)) post_stuck(launch);
    return ErrorKind::kNone;
  }
  KernelStall& stall = launch.is_collective ? status.stalled_collective : status.stalled_message;
  shared_with_host(stall.peer) = peer;
  shared_with_host(stall.identity) = identity;
  shared_with_host(status.awaited[peer % StatusPage::kAwaitedEntries]) = peer + 1;
  if ((shared_with_host(status.gone_peers[peer / 32]) >> peer % 32 & 1) != 0)
    return ErrorKind::kPeerGone;

  const uint64_t timeout =
      launch.timeout_ns != 0 ? launch.timeout_ns : shared_with_host(status.timeout_ns);
  if (launch.ticket.slots != 0) {
    unsigned long long& unawaited_at = launch.group->unawaited_at[first_slot(launch.ticket.slots)];
    if (is_in_background) {
      shared_with_host(unawaited_at) = now_ns();
      if (has_passed(timeout, stalled_since)) shared_with_host(status.overdue_peer) = peer + 1;
      return ErrorKind::kNone;
    }
    stalled_since = max(stalled_since, uint64_t{shared_with_host(unawaited_at)});
  }
  if (!has_passed(timeout, stalled_since)) return ErrorKind::kNone;
  shared_with_host(status.expired_timeout_ns) = max(timeout, uint64_t{1});
  return shared_with_host(status.may_time_out) != 0 ? ErrorKind::kTimeout : ErrorKind::kNone;
}

// Stops the group's kernels, and records the error in the status page unless an earlier one has
// stopped them. The host reports that first error.
__device__ __noinline__ inline void give_up(const LaunchHeader& launch, ErrorKind kind,
                                            uint32_t peer, Signature ours, Signature theirs) {
  if (atomicExch(&launch.group->stopped, 1) != 0) return;
  ErrorRecord& error = launch.status->cuda_error;
  error.peer = static_cast<int32_t>(peer);
  error.ours = ours;
  error.theirs = theirs;
  __threadfence_system();
  shared_with_host(error.kind) = kind;
}

// Keeps a failed kernel running, so that nothing later in the stream uses its result, until the
// host has found the cause and has decided whether the process goes on.
__device__ __noinline__ inline void await_exit_permission(const LaunchHeader& launch) {
  constexpr uint32_t kNapNs = 1'000'000;
  if (threadIdx.x % warpSize != 0) return;
  while (shared_with_host(launch.status->kernels_may_end) == 0) __nanosleep(kNapNs);
}

// Adds the time that a kernel's first thread has run to the group's total, if the launch is timed.
class BusyClock {
 public:
  __device__ __forceinline__ explicit BusyClock(const LaunchHeader& launch) : launch_(launch) {
    if (keeps_time()) start() = now_ns();
  }
  __device__ __forceinline__ void stop() const {
    if (keeps_time()) atomicAdd(&launch_.group->busy, now_ns() - start());
  }

 private:
  __device__ __forceinline__ bool keeps_time() const {
    return launch_.is_timed && (threadIdx.x | threadIdx.y | blockIdx.x) == 0;
  }
  // The start time lives in shared memory, since a register would be taken from every thread.
  __device__ __forceinline__ static volatile uint64_t& start() {
    __shared__ uint64_t time;
    return time;
  }

  const LaunchHeader& launch_;
};

// A barrier for a worker's threads, one row of the block. Returns false if any of them has failed.
//
// Each row has an instruction of its own. With the barrier's number in a register, a block would
// reserve all 16 barriers, and on sm_120 no second block would fit its SM.
__device__ __forceinline__ bool sync_worker_unless(bool failed) {
  static_assert(kMaxWorkersPerBlock == 4);
  uint32_t any_failed;
  __syncwarp();
  asm volatile(
      "{ .reg .pred mine, any, row;"
      "  setp.ne.u32 mine, %1, 0;"
      "  setp.eq.u32 row, %2, 0; @row barrier.red.or.aligned.pred any, 1, %3, mine;"
      "  setp.eq.u32 row, %2, 1; @row barrier.red.or.aligned.pred any, 2, %3, mine;"
      "  setp.eq.u32 row, %2, 2; @row barrier.red.or.aligned.pred any, 3, %3, mine;"
      "  setp.eq.u32 row, %2, 3; @row barrier.red.or.aligned.pred any, 4, %3, mine;"
      "  selp.u32 %0, 1, 0, any; }"
      : "=r"(any_failed)
      : "r"(uint32_t{failed}), "r"(threadIdx.y), "r"(blockDim.x)
      : "memory");
  return any_failed == 0;
}

__device__ __forceinline__ void sync_worker() { sync_worker_unless(false); }

// Spins until `ready()`. Returns false if it gave up because of an abort, a timeout or a lost peer.
// `peer` is the rank waited for, and `ready` may change it between polls. With kAsWarp, a warp's
// threads give up together, provided that they agree on `peer` and on the result of `ready()`.
template <bool kAsWarp = false, class Ready>
__device__ __forceinline__ bool wait_for(const LaunchHeader& launch, const Signature& signature,
                                         const uint32_t& peer, const Ready& ready) {
  uint64_t stalled_since = 0;
  ErrorKind kind = ErrorKind::kNone;
  uint32_t suspect = 0;
  for (uint32_t spins = 1; !ready(); ++spins) {
    // An error is acted on only after one more poll: a peer may have delivered just before it left.
    if (kind != ErrorKind::kNone && peer == suspect) {
      give_up(launch, kind, peer, signature, {});
      return false;
    }
    if (spins % kSpinsBetweenTimings != 0) continue;
    if (stalled_since == 0) stalled_since = now_ns();
    suspect = peer;
    kind = diagnose(launch, signature.identity, peer, stalled_since, spins);
    if constexpr (kAsWarp)
      kind = static_cast<ErrorKind>(__shfl_sync(~0U, static_cast<int>(kind), 0));
  }
  return true;
}

}  // namespace mycoll::device
