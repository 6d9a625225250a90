// The wire protocols: how a message's header and payload lie in a slot.
//
// An LL line is 16 bytes: data, flag, data, flag. The flag identifies the message, so a reader that
// sees the flag also has the data beside it. A header is two LL lines in every protocol. Simple
// sends a plain payload, then a system-scope fence, then the header. LL sends the payload as lines
// too, and so needs no fence. LL128 needs none either, and has one flag in each line of 128 bytes.
#pragma once

#include "base/layout/proxy_control.h"
#include "kernels/cuda/link_delay.cuh"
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
  note_departure(header);
  store_pack(header, line(signature.identity));
  store_pack(header + kPackBytes, line(signature.bytes));
}

// Polls a header once, and returns whether it carries `flag`; only then is `signature` valid. For
// Simple the load acquires, so the payload is then visible to this thread and to those that it next
// synchronises with.
template <Protocol kProtocol>
__device__ __forceinline__ bool try_read_header(const std::byte* header, uint32_t flag,
                                                Signature& signature) {
  const Pack first = load_pack(header);
  const Pack second = kProtocol == Protocol::kSimple ? load_pack_acquire(header + kPackBytes)
                                                     : load_pack(header + kPackBytes);
  signature = {first.x | uint64_t{first.z} << 32, second.x | uint64_t{second.z} << 32};
  return has_flag(first, flag) && has_flag(second, flag) && !is_still_in_transit(header);
}

// A tile is the data that a warp sends at once, and a cell (LlCell, Ll128Cell) is one thread's
// piece of it. A tile holds kTileBytes of data in kWireBytes of a slot. Each thread reads the
// tile's pack number pack_index() and sends share_of() that pack, which begins share_at() bytes
// into it. whole_of() reassembles the pack on the receiver.

// A thread's cell in LL. Its pack travels as two lines, 32 lines apart so that each store
// instruction of the warp writes contiguous memory.
struct LlCell {
  static constexpr Protocol kProtocol = Protocol::kLl;
  static constexpr uint32_t kTileBytes = kSlotGranule;
  static constexpr uint32_t kWireBytes = 2 * kSlotGranule;

  __device__ __forceinline__ static bool has_flag() { return true; }
  __device__ __forceinline__ static uint32_t pack_index() { return threadIdx.x % kWarpSize; }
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
  // Strips the flags from the two loaded lines, and leaves their data in `pack`.
  __device__ __forceinline__ void drop_flags() { pack = {pack.x, pack.z, second.x, second.z}; }

  Pack pack;
  Pack second;
};

// A thread's cell in LL128. Eight threads write a line of 128 bytes with one instruction. The last
// of them carries the flag and only half a pack of data, so a tile has 30 packs. A warp must send
// and load together, and a tile has arrived only once all its flags have.
struct Ll128Cell {
  static constexpr Protocol kProtocol = Protocol::kLl128;
  static constexpr uint32_t kTileBytes = kLl128TileBytes;
  static constexpr uint32_t kWireBytes = kSlotGranule;

  __device__ __forceinline__ static bool has_flag() { return threadIdx.x % 8 == 7; }
  __device__ __forceinline__ static uint32_t pack_index() {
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
    if (is_wanted) pack = load_evict_first(address);
  }
  __device__ __forceinline__ uint32_t difference_from(uint32_t flag) const { return pack.w ^ flag; }
  __device__ __forceinline__ void drop_flags() {}

  Pack pack;
};

// Maps a kernel's own lane number to a lane of the links: it counts from first_lane, and wraps.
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

// Whether the zero-copy kernel launched just before this one has already carried out the call.
__device__ __forceinline__ bool was_done_by_zero_copy(const LaunchHeader& launch) {
  return launch.follows_zero_copy && shared_with_host(launch.group->zero_copy_succeeded) != 0;
}

__device__ __forceinline__ uint64_t* credit_in(const LaunchHeader& launch, uint32_t lane,
                                               std::byte* inbox) {
  return reinterpret_cast<uint64_t*>(inbox + launch.links.credit(lane));
}

// Takes from `credit`, as read from `word`, what a delayed link has yet to deliver.
__device__ __forceinline__ uint64_t delivered_credit(const uint64_t* word, uint64_t credit) {
  for (uint32_t slot = 0; slot < kSlotDepth; ++slot)
    credit -=
        is_still_in_transit(reinterpret_cast<const std::byte*>(word), credit - 1) && credit > 0;
  return credit;
}

// How many of our messages the peer has consumed, from the word at credit_in() of our inbox.
__device__ __forceinline__ uint64_t load_credit(const uint64_t* word) {
  return delivered_credit(word, load_relaxed(word));
}

// The first words of a ProxyCredit. For a peer on this host, `slots` is the inbox.
struct LinkCredit {
  uint64_t messages;
  std::byte* slots;
};
static_assert(offsetof(ProxyCredit, slots) == offsetof(LinkCredit, slots));

// Makes one request for both words, since reads of one sector of host memory take turns.
__device__ __forceinline__ LinkCredit load_link_credit(const LaunchHeader& launch, uint32_t lane,
                                                       const Peer& peer) {
  const uint64_t* word = credit_in(launch, lane, peer.memory.inbox);
  const auto credit = bits_as<LinkCredit>(load_pack(reinterpret_cast<const std::byte*>(word)));
  return {delivered_credit(word, credit.messages),
          peer.link.crosses_network ? credit.slots : peer.memory.inbox};
}

// For a peer on another host: whether the proxy finds the network too fast for coding to pay.
__device__ __forceinline__ bool load_is_fast(const LaunchHeader& launch, uint32_t lane,
                                             std::byte* inbox) {
  return load_relaxed(credit_in(launch, lane, inbox) +
                      offsetof(ProxyCredit, is_fast) / sizeof(uint64_t)) != 0;
}

// The word in an inbox or outbox that holds a message's PayloadSize.
__device__ __forceinline__ uint64_t* payload_size_in(const LaunchHeader& launch, uint32_t lane,
                                                     uint64_t message, std::byte* box) {
  return reinterpret_cast<uint64_t*>(box + launch.links.payload_size(lane, message));
}

// Spins until the proxy has connected to `peer`, and returns LinkCredit::slots. Null if the wait
// was given up.
__device__ __noinline__ inline std::byte* await_proxy_slots(const LaunchHeader& launch,
                                                            const Signature& signature,
                                                            uint32_t lane, const Peer& peer) {
  std::byte* slots = nullptr;
  wait_for(launch, signature, peer.rank, [&] {
    slots = load_link_credit(launch, lane, peer).slots;
    return slots != nullptr;
  });
  return slots;
}

__device__ __noinline__ inline void clean_ll_slot(std::byte* slot, uint32_t bytes) {
  for (uint32_t at = 0; at < bytes; at += kPackBytes) store_pack(slot + at, {});
  release_fence();
}

// Gives a slot back to its sender by advancing the credit counter. Call it after a barrier among
// the slot's readers: their loads have then returned, so no fence is needed.
__device__ __forceinline__ void return_slot(const LaunchHeader& launch, uint32_t lane,
                                            const PeerMemory& peer, uint64_t message) {
  // Flags repeat. Zeroing the LL and LL128 slots at the end of a cycle leaves no stale line that
  // could match.
  if ((~static_cast<uint32_t>(message) & launch.ll_flag_mask) < kSlotDepth) {
    clean_ll_slot(peer.inbox + launch.links.slot(lane, message, Protocol::kLl),
                  launch.links.slot_stride() - launch.links.slot_bytes);
  }
  note_departure(peer.outbox + launch.links.credit(lane), message);
  store_relaxed(credit_in(launch, lane, peer.outbox), message + 1);
}

}  // namespace mycoll::device
