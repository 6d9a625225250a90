// The wire protocols: how a message's header and payload lie in a slot.
//
// A line is 16 bytes: data, flag, data, flag. The flag identifies the message, so whoever sees it
// has the data beside it. Headers are always two such lines. Simple sends a plain payload, then a
// fence, then the header. LL sends the payload as lines too, and so needs no fence. LL128
// does the same with lines of 128 bytes.
#pragma once

#include "base/layout/proxy_control.h"
#include "kernels/cuda/memory.cuh"
#include "kernels/cuda/wait.cuh"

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

// The two types below are a thread's cell in a tile, which is what a warp sends with one access.
// The thread reads the pack at place() and sends its share_of() that.

// A pack travels as two lines, a warp's width apart so that each store instruction is dense.
struct LlCell {
  static constexpr Protocol kProtocol = Protocol::kLl;
  static constexpr uint32_t kTileBytes = kSlotGranule;
  static constexpr uint32_t kWireBytes = 2 * kSlotGranule;

  __device__ __forceinline__ static bool has_flag() { return true; }
  __device__ __forceinline__ static uint32_t place() { return threadIdx.x % kWarpSize; }
  __device__ __forceinline__ static uint32_t share_at() { return 0; }
  __device__ __forceinline__ static Pack share_of(Pack pack) { return pack; }
  __device__ __forceinline__ static Pack whole_of(Pack share) { return share; }
  __device__ __forceinline__ static void store_share_if(bool is_wanted, std::byte* address,
                                                        Pack share) {
    store_pack_if(is_wanted, address, share);
  }

  __device__ __forceinline__ static void send_if(bool is_wanted, std::byte* address, Pack share,
                                                 uint32_t flag) {
    store_pack_if(is_wanted, address, {share.x, flag, share.y, flag});
    store_pack_if(is_wanted, address + kSlotGranule, {share.z, flag, share.w, flag});
  }
  __device__ __forceinline__ void load_if(bool is_wanted, const std::byte* address) {
    load_pack_if(is_wanted, address, pack);
    load_pack_if(is_wanted, address + kSlotGranule, second);
  }
  __device__ __forceinline__ uint32_t difference_from(uint32_t flag) const {
    return (pack.y ^ flag) | (pack.w ^ flag) | (second.y ^ flag) | (second.w ^ flag);
  }
  // Leaves the share in `pack`.
  __device__ __forceinline__ void drop_flags() { pack = {pack.x, pack.z, second.x, second.z}; }

  Pack pack;
  Pack second;
};

// Eight threads write a line of 128 bytes with one instruction. The last of them has the flag, and
// half a pack as its share, so a tile has 30 packs. A warp must send and load together, and a tile
// has arrived only once all its flags have.
struct Ll128Cell {
  static constexpr Protocol kProtocol = Protocol::kLl128;
  static constexpr uint32_t kTileBytes = kLl128TileBytes;
  static constexpr uint32_t kWireBytes = kSlotGranule;

  __device__ __forceinline__ static bool has_flag() { return threadIdx.x % 8 == 7; }
  __device__ __forceinline__ static uint32_t place() {
    const uint32_t thread = threadIdx.x % kWarpSize;
    return has_flag() ? 28 + thread / 16 : thread - thread / 8;
  }
  __device__ __forceinline__ static uint32_t share_at() {
    return threadIdx.x % 16 == 15 ? kPackBytes / 2 : 0;
  }
  __device__ __forceinline__ static Pack share_of(Pack pack) {
    return share_at() != 0 ? Pack{pack.z, pack.w, pack.z, pack.w} : pack;
  }
  __device__ __forceinline__ static Pack whole_of(Pack share) {
    const uint32_t x = __shfl_xor_sync(~0U, share.x, 8);
    const uint32_t y = __shfl_xor_sync(~0U, share.y, 8);
    if (!has_flag()) return share;
    return share_at() != 0 ? Pack{x, y, share.x, share.y} : Pack{share.x, share.y, x, y};
  }
  __device__ __forceinline__ static void store_share_if(bool is_wanted, std::byte* address,
                                                        Pack share) {
    store_streaming_if(is_wanted && !has_flag(), is_wanted && has_flag(), address, share);
  }

  __device__ __forceinline__ static void send_if(bool is_wanted, std::byte* address, Pack share,
                                                 uint32_t flag) {
    if (is_wanted) store_pack(address, {share.x, share.y, share.z, has_flag() ? flag : share.w});
  }
  __device__ __forceinline__ void load_if(bool is_wanted, const std::byte* address) {
    if (is_wanted) pack = load_spent(address);
  }
  __device__ __forceinline__ uint32_t difference_from(uint32_t flag) const { return pack.w ^ flag; }
  __device__ __forceinline__ void drop_flags() {}

  Pack pack;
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
__device__ __forceinline__ std::byte* load_proxy_slots(const LaunchHeader& launch, uint32_t lane,
                                                       std::byte* inbox) {
  return bits_as<std::byte*>(load_relaxed(credit_in(launch, lane, inbox) +
                                          offsetof(ProxyCredit, slots) / sizeof(uint64_t)));
}

// Null if it gave up.
__device__ __noinline__ inline std::byte* await_proxy_slots(const LaunchHeader& launch,
                                                            const Signature& signature,
                                                            uint32_t lane, const Peer& peer) {
  std::byte* slots = nullptr;
  wait_for(launch, signature, peer.rank, [&] {
    slots = load_proxy_slots(launch, lane, peer.memory.inbox);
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
