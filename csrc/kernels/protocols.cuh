// The wire protocols: how a message's header and payload lie in a slot.
//
// A line is 16 bytes: data, flag, data, flag. The flag identifies the message, so whoever sees it
// has the data beside it. Headers are always two such lines. Simple sends a plain payload, then a
// fence, then the header. LL sends the payload as lines too, and so needs no fence. LL128
// does the same with lines of 128 bytes.
#pragma once

#include "base/relay_control.h"
#include "kernels/device_memory.cuh"
#include "kernels/device_wait.cuh"

namespace mycoll::device {

__device__ __forceinline__ uint32_t flag_of(const LaunchHeader& launch, uint64_t message) {
  return mycoll::flag_of(launch.ll_flag_mask, message);
}

__device__ __forceinline__ bool has_flag(Pack line, uint32_t flag) {
  return ((line.y ^ flag) | (line.w ^ flag)) == 0;
}

__device__ __forceinline__ void write_header(std::byte* header, Signature signature,
                                             uint32_t flag) {
  const auto line = [&](uint64_t word) {
    return Pack{static_cast<uint32_t>(word), flag, static_cast<uint32_t>(word >> 32), flag};
  };
  store_pack(header, line(signature.identity));
  store_pack(header + kPackBytes, line(signature.bytes));
}

// If this returns true, a Simple payload is visible to the thread and whoever it then syncs with.
template <Protocol kProtocol>
__device__ __forceinline__ bool try_read_header(const std::byte* header, uint32_t flag,
                                                Signature& signature) {
  const Pack first = load_pack(header);
  Pack second;
  if constexpr (kProtocol != Protocol::kSimple) {
    second = load_pack(header + kPackBytes);
  } else {
    const auto* halves = reinterpret_cast<const uint64_t*>(header + kPackBytes);
    second = bits_as<Pack>(ulonglong2{load_relaxed(halves), load_acquire(halves + 1)});
  }
  signature = {first.x | uint64_t{first.z} << 32, second.x | uint64_t{second.z} << 32};
  return has_flag(first, flag) && has_flag(second, flag);
}

// The two types below are a thread's share of a tile, which is what one warp sends at a time. After
// load() and unwrap(), `pack` is the payload.

// A pack travels as two lines, a warp's width apart so that each store instruction is dense.
struct LlCell {
  static constexpr Protocol kProtocol = Protocol::kLl;
  static constexpr uint32_t kTileBytes = kSlotGranule;
  static constexpr uint32_t kWireBytes = 2 * kSlotGranule;

  // Which of the tile's packs is this thread's.
  __device__ __forceinline__ static uint32_t place() { return threadIdx.x % kWarpSize; }

  __device__ __forceinline__ static void store(std::byte* address, Pack pack, uint32_t flag) {
    store_pack(address, {pack.x, flag, pack.y, flag});
    store_pack(address + kSlotGranule, {pack.z, flag, pack.w, flag});
  }
  __device__ __forceinline__ void load(const std::byte* address) {
    pack = load_pack(address);
    second = load_pack(address + kSlotGranule);
  }
  __device__ __forceinline__ bool carries(uint32_t flag) const {
    return ((pack.y ^ flag) | (pack.w ^ flag) | (second.y ^ flag) | (second.w ^ flag)) == 0;
  }
  __device__ __forceinline__ void unwrap() { pack = {pack.x, pack.z, second.x, second.z}; }

  Pack pack;
  Pack second;
};

// Eight threads write 128 bytes with one instruction, and the last of them sends half a pack and
// the flag. Two such threads share a pack, so a tile has 30. A warp must call all of this together,
// and a tile has arrived only if carries() holds in every thread.
struct Ll128Cell {
  static constexpr Protocol kProtocol = Protocol::kLl128;
  static constexpr uint32_t kTileBytes = kLl128TileBytes;
  static constexpr uint32_t kWireBytes = kSlotGranule;

  __device__ __forceinline__ static bool ends_line() { return threadIdx.x % 8 == 7; }
  __device__ __forceinline__ static uint32_t place() {
    const uint32_t thread = threadIdx.x % kWarpSize;
    return ends_line() ? 28 + thread / 16 : thread - thread / 8;
  }

  __device__ __forceinline__ static void store(std::byte* address, Pack pack, uint32_t flag) {
    store_pack(address, wrapped(pack, flag));
  }
  __device__ __forceinline__ static Pack wrapped(Pack pack, uint32_t flag) {
    const bool is_upper = ends_line() && has_upper_half();
    return {is_upper ? pack.z : pack.x, is_upper ? pack.w : pack.y, ends_line() ? flag : pack.z,
            ends_line() ? flag : pack.w};
  }
  __device__ __forceinline__ void load(const std::byte* address) { pack = load_pack(address); }
  __device__ __forceinline__ bool carries(uint32_t flag) const {
    return !ends_line() || pack.w == flag;
  }
  __device__ __forceinline__ void unwrap() {
    const uint32_t x = __shfl_xor_sync(~0U, pack.x, 8);
    const uint32_t y = __shfl_xor_sync(~0U, pack.y, 8);
    if (ends_line())
      pack = has_upper_half() ? Pack{x, y, pack.x, pack.y} : Pack{pack.x, pack.y, x, y};
  }

  Pack pack;

 private:
  __device__ __forceinline__ static bool has_upper_half() { return (threadIdx.x & 8) != 0; }
};

// Which of the links' lanes is the kernel's lane with this number.
__device__ __forceinline__ uint32_t link_lane(const LaunchHeader& launch, uint32_t lane) {
  const uint32_t shifted = launch.first_lane + lane;
  return shifted < launch.links.lanes ? shifted : shifted - launch.links.lanes;
}

__device__ __forceinline__ LinkCounters& counters_of(const LaunchHeader& launch, uint32_t lane,
                                                     uint32_t peer) {
  return launch.counters[lane * launch.ranks + peer];
}

__device__ __forceinline__ LinkCounters load_counters(const LaunchHeader& launch, uint32_t lane,
                                                      uint32_t peer) {
  const auto* address = reinterpret_cast<const std::byte*>(&counters_of(launch, lane, peer));
  return bits_as<LinkCounters>(load_pack(address));
}

__device__ __forceinline__ bool load_stopped(const LaunchHeader& launch) {
  return shared_with_host(launch.group->stopped) != 0;
}

__device__ __forceinline__ bool is_superfluous(const LaunchHeader& launch) {
  return launch.follows_zero_copy && shared_with_host(launch.group->needed_no_copy) != 0;
}

__device__ __forceinline__ uint64_t* credit_in(const LaunchHeader& launch, uint32_t lane,
                                               std::byte* inbox) {
  return reinterpret_cast<uint64_t*>(inbox + launch.links.credit(lane));
}

// Null until the relay has its connection.
__device__ __forceinline__ std::byte* load_relayed_slots(const LaunchHeader& launch, uint32_t lane,
                                                         std::byte* inbox) {
  return bits_as<std::byte*>(load_relaxed(credit_in(launch, lane, inbox) +
                                          offsetof(RelayedCredit, slots) / sizeof(uint64_t)));
}

// Null if it gave up.
__device__ __noinline__ inline std::byte* await_relayed_slots(const LaunchHeader& launch,
                                                              const Signature& signature,
                                                              uint32_t lane, const Peer& peer) {
  std::byte* slots = nullptr;
  wait_for(launch, signature, peer.rank, [&] {
    slots = load_relayed_slots(launch, lane, peer.memory.inbox);
    return slots != nullptr;
  });
  return slots;
}

__device__ __noinline__ inline void clean_ll_slot(std::byte* slot, uint32_t bytes) {
  for (uint32_t at = 0; at < bytes; at += kPackBytes) store_pack(slot + at, {});
  release_fence();
}

// Gives a slot back to its sender, after a barrier among its readers. That needs no fence, since
// their loads have returned.
__device__ __forceinline__ void return_slot(const LaunchHeader& launch, uint32_t lane,
                                            const PeerMemory& peer, uint64_t message) {
  // Flags repeat. Zeroing the LL and LL128 slots at the end of a cycle leaves no stale line that
  // could match.
  if ((~static_cast<uint32_t>(message) & launch.ll_flag_mask) < kSlotDepth) {
    clean_ll_slot(peer.inbox + launch.links.slot(lane, message, Protocol::kLl),
                  launch.links.slot_stride() - launch.links.slot_bytes);
  }
  store_relaxed(credit_in(launch, lane, peer.outbox), message + 1);
}

}  // namespace mycoll::device
