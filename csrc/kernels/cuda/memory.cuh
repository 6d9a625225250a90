// Loads and stores as the wire protocols need them.
//
// Whatever a peer reads or writes is accessed at system scope, even if the peer shares our GPU:
// a shortcut there would leave the code for separate GPUs untested.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/layout/link_layout.h"
#include "base/portable.h"

namespace mycoll::device {

using Pack = uint4;
static_assert(sizeof(Pack) == kPackBytes);

__device__ __forceinline__ uint64_t load_relaxed(const uint64_t* address) {
  uint64_t value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
  return value;
}

__device__ __forceinline__ uint64_t load_acquire(const uint64_t* address) {
  uint64_t value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
  return value;
}

__device__ __forceinline__ void store_relaxed(uint64_t* address, uint64_t value) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" : : "l"(address), "l"(value) : "memory");
}

__device__ __forceinline__ void release_fence() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

// As atomicInc(), but it also releases and acquires among the threads of this GPU.
__device__ __forceinline__ uint32_t count_in_order(uint32_t* counter, uint32_t last) {
  uint32_t before;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(last)
               : "memory");
  return before;
}

// Loads 16 aligned bytes, relaxed and at system scope. Here and in store_pack(), each 8-byte half
// is atomic, which is all that LL relies on.
__device__ __forceinline__ Pack load_pack(const std::byte* address) {
  uint2 low;
  uint2 high;
  asm volatile(
      "{ .reg .b64 a, b;"
      "  ld.relaxed.sys.global.v2.b64 {a, b}, [%4];"
      "  mov.b64 {%0, %1}, a;"
      "  mov.b64 {%2, %3}, b; }"
      : "=r"(low.x), "=r"(low.y), "=r"(high.x), "=r"(high.y)
      : "l"(address));
  return {low.x, low.y, high.x, high.y};
}

// As load_pack(), and also acquires.
__device__ __forceinline__ Pack load_pack_acquire(const std::byte* address) {
  ulonglong2 halves;
  asm volatile("ld.acquire.sys.global.v2.b64 {%0, %1}, [%2];"
               : "=l"(halves.x), "=l"(halves.y)
               : "l"(address)
               : "memory");
  return bits_as<Pack>(halves);
}

__device__ __forceinline__ void store_pack(std::byte* address, Pack pack) {
  asm volatile(
      "{ .reg .b64 a, b;"
      "  mov.b64 a, {%1, %2};"
      "  mov.b64 b, {%3, %4};"
      "  st.relaxed.sys.global.v2.b64 [%0], {a, b}; }"
      :
      : "l"(address), "r"(pack.x), "r"(pack.y), "r"(pack.z), "r"(pack.w));
}

// As load_pack(), with an L2 evict-first hint, for the last read of a slot's data. The cache then
// drops that line first, and keeps the lines that are still unread.
__device__ __forceinline__ Pack load_evict_first(const std::byte* address) {
#if __CUDA_ARCH__ >= 800
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  ulonglong2 halves;
  asm volatile("ld.relaxed.sys.global.L2::cache_hint.v2.b64 {%0, %1}, [%2], %3;"
               : "=l"(halves.x), "=l"(halves.y)
               : "l"(address), "l"(policy));
  return bits_as<Pack>(halves);
#else
  return load_pack(address);
#endif
}

// Loads a pack with the cache-streaming hint (.cs), for tensors that are touched once. Their lines
// are evicted first, which leaves the slots in the cache. store_streaming() uses the same hint.
__device__ __forceinline__ Pack load_streaming(const std::byte* address) {
  Pack pack;
  asm volatile("ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(pack.x), "=r"(pack.y), "=r"(pack.z), "=r"(pack.w)
               : "l"(address));
  return pack;
}

__device__ __forceinline__ void store_streaming(std::byte* address, Pack pack) {
  asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(address), "r"(pack.x), "r"(pack.y), "r"(pack.z), "r"(pack.w));
}

// The load_*_if and store_*_if functions are predicated in PTX, which hides the condition from the
// compiler. It would otherwise branch around each access, and could not interleave their address
// calculations. A load that is not wanted leaves `pack` as it is.

__device__ __forceinline__ void load_pack_if(bool is_wanted, const std::byte* address, Pack& pack) {
  auto halves = bits_as<ulonglong2>(pack);
  asm volatile(
      "{ .reg .pred wanted;"
      "  setp.ne.u32 wanted, %3, 0;"
      "  @wanted ld.relaxed.sys.global.v2.b64 {%0, %1}, [%2]; }"
      : "+l"(halves.x), "+l"(halves.y)
      : "l"(address), "r"(uint32_t{is_wanted}));
  pack = bits_as<Pack>(halves);
}

__device__ __forceinline__ void store_pack_if(bool is_wanted, std::byte* address, Pack pack) {
  const auto halves = bits_as<ulonglong2>(pack);
  asm volatile(
      "{ .reg .pred wanted;"
      "  setp.ne.u32 wanted, %3, 0;"
      "  @wanted st.relaxed.sys.global.v2.b64 [%2], {%0, %1}; }"
      :
      : "l"(halves.x), "l"(halves.y), "l"(address), "r"(uint32_t{is_wanted}));
}

__device__ __forceinline__ void load_streaming_if(bool is_wanted, const std::byte* address,
                                                  Pack& pack) {
  asm volatile(
      "{ .reg .pred wanted;"
      "  setp.ne.u32 wanted, %5, 0;"
      "  @wanted ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4]; }"
      : "+r"(pack.x), "+r"(pack.y), "+r"(pack.z), "+r"(pack.w)
      : "l"(address), "r"(uint32_t{is_wanted}));
}

// Stores all of `pack` if `whole`, and its first 8 bytes if `first_half`.
__device__ __forceinline__ void store_streaming_if(bool whole, bool first_half, std::byte* address,
                                                   Pack pack) {
  asm volatile(
      "{ .reg .pred whole, half;"
      "  setp.ne.u32 whole, %5, 0;"
      "  setp.ne.u32 half, %6, 0;"
      "  @whole st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};"
      "  @half st.global.cs.v2.b32 [%0], {%1, %2}; }"
      :
      : "l"(address), "r"(pack.x), "r"(pack.y), "r"(pack.z), "r"(pack.w), "r"(uint32_t{whole}),
        "r"(uint32_t{first_half}));
}

// Returns `address`, hidden from the optimiser so that it stays in a register and serves as the
// base of accesses at constant offsets.
template <class T>
__device__ __forceinline__ T* opaque(T* address) {
  asm volatile("" : "+l"(address));
  return address;
}

// Returns `value` through a shuffle, so that it stays in a register: ptxas would otherwise
// recompute it at each use. The whole warp must call this together.
__device__ __forceinline__ uint32_t in_register(uint32_t value) {
  return __shfl_sync(~0U, value, static_cast<int>(threadIdx.x % kWarpSize));
}

__device__ __forceinline__ uint32_t or_across_warp(uint32_t bits) {
#if __CUDA_ARCH__ >= 800
  return __reduce_or_sync(~0U, bits);
#else
  for (int distance = 1; distance < warpSize; distance *= 2)
    bits |= __shfl_xor_sync(~0U, bits, distance);
  return bits;
#endif
}

__device__ __forceinline__ uint32_t max_across_warp(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0U, value);
#else
  for (int distance = 1; distance < warpSize; distance *= 2)
    value = max(value, __shfl_xor_sync(~0U, value, distance));
  return value;
#endif
}

__device__ __forceinline__ void prefetch(const std::byte* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// Waits until the stream's previous kernel has ended and its writes are visible. With programmatic
// dependent launch a kernel may start earlier, so it must call this before it touches global
// memory.
__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Triggers programmatic dependent launch: once all blocks have called this or exited, the stream's
// next kernel may start and occupy multiprocessors.
__device__ __forceinline__ void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ bool is_aligned(const std::byte* address, uint32_t alignment) {
  return reinterpret_cast<uintptr_t>(address) % alignment == 0;
}

// Loads the first `bytes` of a pack from any address, and zeroes the rest: for a tensor's tail, or
// a view at an odd offset.
__device__ __noinline__ inline Pack load_ragged(const std::byte* address, uint32_t bytes) {
  uint32_t words[4] = {};
  if (is_aligned(address, 4) && bytes % 4 == 0) {
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i) {
      if (4 * i < bytes) words[i] = reinterpret_cast<const uint32_t*>(address)[i];
    }
  } else {
#pragma unroll
    for (uint32_t i = 0; i < kPackBytes; ++i) {
      if (i < bytes) words[i / 4] |= static_cast<uint32_t>(address[i]) << (8 * (i % 4));
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

// Stores the first `bytes` of a pack at any address.
__device__ __noinline__ inline void store_ragged(std::byte* address, uint32_t bytes, Pack pack) {
  const uint32_t words[4] = {pack.x, pack.y, pack.z, pack.w};
  if (is_aligned(address, 4) && bytes % 4 == 0) {
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i) {
      if (4 * i < bytes) reinterpret_cast<uint32_t*>(address)[i] = words[i];
    }
  } else {
#pragma unroll
    for (uint32_t i = 0; i < kPackBytes; ++i) {
      if (i < bytes) address[i] = static_cast<std::byte>(words[i / 4] >> (8 * (i % 4)));
    }
  }
}

// Loads the pack at offset `at` of a tensor's slice, which has `bytes` and any alignment.
__device__ __forceinline__ Pack load_within(const std::byte* slice, uint32_t bytes, uint32_t at) {
  if (is_aligned(slice, kPackBytes) && at + kPackBytes <= bytes) return load_pack(slice + at);
  return load_ragged(slice + at, bytes - at);
}

// Stores as much of the pack at offset `at` as lies within a tensor's slice; see load_within().
__device__ __forceinline__ void store_within(std::byte* slice, uint32_t bytes, uint32_t at,
                                             Pack pack) {
  if (is_aligned(slice, kPackBytes) && at + kPackBytes <= bytes)
    return store_pack(slice + at, pack);
  store_ragged(slice + at, min(bytes - at, kPackBytes), pack);
}

}  // namespace mycoll::device
