// Imitates a link's latency between ranks that share a GPU, in a build with
// CUDAFLAGS=-DLINK_DELAY_NS=2000. In any other build, these functions compile to nothing.
//
// The writer of a header or credit puts the time beside it, and the reader ignores it until the
// delay has passed. As on a real link, the writer meanwhile goes on, unless it waits for a fence.
#pragma once

#include "kernels/cuda/memory.cuh"
#include "kernels/cuda/wait.cuh"

#ifndef LINK_DELAY_NS
#define LINK_DELAY_NS 0
#endif

namespace mycoll::device {

inline constexpr uint64_t kLinkDelayNs = LINK_DELAY_NS;
// How far behind the start of a header or credit its times lie. A credit has one for each slot.
inline constexpr uint32_t kTimesAt = 2 * kPackBytes;

__device__ __forceinline__ void note_departure(std::byte* line, uint64_t message = 0) {
  if constexpr (kLinkDelayNs != 0)
    store_relaxed(reinterpret_cast<uint64_t*>(line + kTimesAt) + message % kSlotDepth, now_ns());
}

__device__ __forceinline__ bool is_still_in_transit(const std::byte* line, uint64_t message = 0) {
  if constexpr (kLinkDelayNs == 0) return false;
  const auto* times = reinterpret_cast<const uint64_t*>(line + kTimesAt);
  return !has_passed(kLinkDelayNs, load_relaxed(times + message % kSlotDepth));
}

__device__ __forceinline__ void sit_out_link_delay() {
  if constexpr (kLinkDelayNs != 0) {
    for (const uint64_t since = now_ns(); !has_passed(kLinkDelayNs, since);) {
    }
  }
}

}  // namespace mycoll::device
