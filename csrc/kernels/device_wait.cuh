// Every spin loop in the kernels, and the ways in which one ends without what it waited for.
#pragma once

#include "kernels/launch.h"

namespace mycoll::device {

template <class T>
__device__ __forceinline__ volatile T& shared_with_host(T& word) {
  return word;
}

__device__ __forceinline__ uint64_t now_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// Tells the host that we are stalled, and asks it whether waiting still makes sense.
__device__ __noinline__ inline Trouble diagnose(const LaunchHeader& launch, uint64_t identity,
                                                uint32_t peer, uint64_t stalled_since) {
  StatusPage& status = *launch.status;
  if (shared_with_host(*launch.stopped) != 0 || shared_with_host(status.aborted_by) != 0) {
    return Trouble::kAborted;
  }
  if (launch.is_collective) shared_with_host(status.stalled_cuda_call) = identity;
  shared_with_host(status.cuda_stalled) = 1;
  if ((shared_with_host(status.gone_peers[peer / 32]) >> peer % 32 & 1) != 0)
    return Trouble::kPeerGone;
  // Signed, because the timer can be set back.
  const auto waited = static_cast<int64_t>(now_ns() - stalled_since);
  const auto timeout = static_cast<int64_t>(shared_with_host(status.timeout_ns));
  return waited > timeout ? Trouble::kTimeout : Trouble::kNone;
}

// Stops the group's kernels. The first incident is the one that the host reports.
__device__ __noinline__ inline void give_up(const LaunchHeader& launch, Trouble trouble,
                                            uint32_t peer, Signature ours, Signature theirs) {
  if (atomicExch(launch.stopped, 1) != 0) return;
  Incident& incident = launch.status->cuda_incident;
  incident.peer = static_cast<int32_t>(peer);
  incident.ours = ours;
  incident.theirs = theirs;
  __threadfence_system();
  shared_with_host(incident.trouble) = trouble;
}

// Workers are numbered across blocks first, so that a few of them still get an SM each.
__device__ __forceinline__ uint32_t worker_number() { return threadIdx.y * gridDim.x + blockIdx.x; }

// A barrier for a worker's threads, one row of the block. Returns false if any of them has failed.
__device__ __forceinline__ bool sync_worker_unless(bool failed) {
  uint32_t any_failed;
  asm volatile(
      "{ .reg .pred mine, any;"
      "  setp.ne.u32 mine, %1, 0;"
      "  barrier.red.or.pred any, %2, %3, mine;"
      "  selp.u32 %0, 1, 0, any; }"
      : "=r"(any_failed)
      : "r"(uint32_t{failed}), "r"(1 + threadIdx.y), "r"(blockDim.x)
      : "memory");
  return any_failed == 0;
}

// Spins until `ready()`, which may change which `peer` is awaited. Returns false if it gave up.
template <class Ready>
__device__ __forceinline__ bool wait_for(const LaunchHeader& launch, const Signature& signature,
                                         const uint32_t& peer, const Ready& ready) {
  // A few milliseconds: the status page is in host memory, too slow to read on every spin.
  constexpr uint32_t kSpinsBetweenChecks = 8192;
  uint64_t stalled_since = 0;
  Trouble trouble = Trouble::kNone;
  uint32_t suspect = 0;
  for (uint32_t spins = 1; !ready(); ++spins) {
    // Acted on one poll late: a peer may have delivered just before it left.
    if (trouble != Trouble::kNone && peer == suspect) {
      give_up(launch, trouble, peer, signature, {});
      return false;
    }
    if (spins % kSpinsBetweenChecks != 0) continue;
    if (stalled_since == 0) stalled_since = now_ns();
    suspect = peer;
    trouble = diagnose(launch, signature.identity, peer, stalled_since);
  }
  return true;
}

}  // namespace mycoll::device
