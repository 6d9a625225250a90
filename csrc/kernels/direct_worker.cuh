// The one-shot and two-shot all_reduce plans over LL, specialised.
//
// At these sizes a call's time is its instruction count, and interpreting the plan takes several
// times longer than moving the data. This worker sends the very messages that the interpreter
// would, so ranks may differ in which they use, and it folds in the same order with the same code.
// But its loops over peers are unrolled against the kernel's arguments, and its state is in
// registers: each thread owns one pack of a slice, and thread i of every warp tracks the link to
// peer i, whose flag the others fetch by shuffle.
#pragma once

#include "kernels/device_fold.cuh"

namespace mycoll::device {

template <class Format, uint32_t kPeers>
class DirectWorker {
 public:
  __device__ explicit DirectWorker(const DirectLaunch& launch)
      : launch_(launch),
        header_(launch.header),
        lane_(link_lane(header_, worker_number())),
        is_link_(threadIdx.x % kWarpSize < kPeers),
        link_(launch.peers[kPeers > 1 && is_link_ ? threadIdx.x % kWarpSize : 0]),
        line_(header_.links.ll_slot(lane_, 0) + LlLines::offset_of(threadIdx.x)) {}

  // Returns false to a warp that meets a fault. Once it has ended, no barrier waits for it.
  template <bool kIsTwoShot>
  __device__ __forceinline__ bool run() {
    if (is_link_) {
      counters_ = load_counters(header_, lane_, link_.rank);
      credit_ = load_relaxed(credit_in(header_, lane_, link_.memory.inbox));
      stopped_ = load_stopped(header_);
    }
    if (tail_bytes() > 0) tail_ = load_ragged(launch_.data + tail_at(), tail_bytes());

    slice_ = worker_number() * launch_.slice_bytes;
    while (kIsTwoShot ? two_shot() : one_shot()) {
      slice_ += header_.links.lanes * launch_.slice_bytes;
      if (slice_ >= launch_.part_bytes) return true;
    }
    return false;
  }

 private:
  // A position past every buffer.
  static constexpr uint32_t kNowhere = 0x7fffffff;

  __device__ __forceinline__ bool one_shot() {
    const uint32_t at = position(0);
    const auto own = [&](uint32_t /*peer*/) { return at; };
    Pack pack = load(at);
    if (!send(is_link_, own, [&](uint32_t /*peer*/) { return pack; })) return false;
    if (!reduce(is_link_, own, pack)) return false;
    store(at, pack);
    release(is_link_);
    return true;
  }

  __device__ __forceinline__ bool two_shot() {
    const bool has_own = is_link_ && has_slice(launch_.own_part_at);
    const bool has_theirs = is_link_ && has_slice(link_.part_at);
    const uint32_t at = position(launch_.own_part_at);
    const auto own = [&](uint32_t /*peer*/) { return at; };
    const auto theirs = [&](uint32_t peer) { return position(launch_.peers[peer].part_at); };

    Pack pack = load(at);
    Pack parts[kPeers];
    for_peers([&](uint32_t peer) { parts[peer] = load(theirs(peer)); });
    if (!send(has_theirs, theirs, [&](uint32_t peer) { return parts[peer]; })) return false;

    if (!reduce(has_own, own, pack)) return false;
    if (!send(has_own, own, [&](uint32_t /*peer*/) { return pack; })) return false;
    store(at, pack);
    release(has_own);

    if (!receive(has_theirs, theirs, parts)) return false;
    for_peers([&](uint32_t peer) { store(theirs(peer), parts[peer]); });
    release(has_theirs);
    return true;
  }

  template <class Body>
  __device__ __forceinline__ static void for_peers(const Body& body) {
#pragma unroll
    for (uint32_t peer = 0; peer < kPeers; ++peer) body(peer);
  }

  __device__ __forceinline__ bool has_slice(uint32_t part_at) const {
    return slice_ == 0 || part_at + slice_ < launch_.bytes;
  }
  // Where this thread's pack of a part's current slice lies. It has none if that is past the end.
  __device__ __forceinline__ uint32_t position(uint32_t part_at) const {
    const uint32_t in_part = slice_ + threadIdx.x * kPackBytes;
    return part_at + (in_part < launch_.part_bytes ? in_part : kNowhere);
  }

  // The buffer's last, incomplete pack is read ahead, since a call between loads serialises them.
  __device__ __forceinline__ uint32_t tail_bytes() const { return launch_.bytes % kPackBytes; }
  __device__ __forceinline__ uint32_t tail_at() const { return launch_.bytes - tail_bytes(); }
  __device__ __forceinline__ Pack load(uint32_t at) const {
    return at < tail_at() ? load_pack(launch_.data + at) : tail_;
  }
  __device__ __forceinline__ void store(uint32_t at, Pack pack) const {
    if (at < tail_at()) {
      store_pack(launch_.data + at, pack);
    } else if (at < launch_.bytes) {
      store_ragged(launch_.data + at, tail_bytes(), pack);
    }
  }

  // This thread's lines in the slot of the message with `flag`, whose low bits are its number's.
  __device__ __forceinline__ std::byte* lines_in(std::byte* box, uint32_t flag) const {
    return box + (line_ + flag % kSlotDepth * header_.links.slot_stride());
  }

  // Sends each peer its pack, if there is one. `has_message` is about this thread's link.
  template <class PositionOf, class PackOf>
  __device__ __forceinline__ bool send(bool has_message, const PositionOf& position_of,
                                       const PackOf& pack_of) {
    const uint64_t message = counters_.sent;
    if (has_message && !stopped_ && message >= credit_ + kSlotDepth) {
      stopped_ = !wait_for(header_, launch_.signature, link_.rank, [&] {
        credit_ = load_relaxed(credit_in(header_, lane_, link_.memory.inbox));
        return message < credit_ + kSlotDepth;
      });
    }
    if (__any_sync(~0U, stopped_)) return false;

    const uint32_t own_flag = flag_of(header_, message);
    if (has_message && threadIdx.x < kWarpSize) {
      write_header(link_.memory.outbox + header_.links.header(lane_, message), launch_.signature,
                   own_flag);
    }
    for_peers([&](uint32_t peer) {
      const uint32_t flag = __shfl_sync(~0U, own_flag, peer);
      if (position_of(peer) >= launch_.bytes) return;
      LlLines::store(lines_in(launch_.peers[peer].memory.outbox, flag), pack_of(peer), flag);
    });
    counters_.sent += has_message ? 1 : 0;
    return true;
  }

  // Waits for this thread's pack from each peer that has one. Headers are polled along with the
  // payload, which saves a round trip.
  template <class PositionOf>
  __device__ __forceinline__ bool receive(bool has_message, const PositionOf& position_of,
                                          Pack (&packs)[kPeers]) const {
    const uint32_t own_flag = flag_of(header_, counters_.received);
    const std::byte* header = link_.memory.inbox + header_.links.header(lane_, counters_.received);
    uint32_t flags[kPeers];
    for_peers([&](uint32_t peer) { flags[peer] = __shfl_sync(~0U, own_flag, peer); });

    bool agrees = true;
    uint32_t awaited = 0;
    const bool arrived = wait_for(header_, launch_.signature, awaited, [&] {
      // Slots are always there to be read, and asking first would cost more than the load.
      LlLines lines[kPeers];
      for_peers([&](uint32_t peer) {
        lines[peer] = LlLines::load(lines_in(launch_.peers[peer].memory.inbox, flags[peer]));
      });
      Signature theirs = launch_.signature;
      bool is_ready = !has_message || try_read_header<Protocol::kLl>(header, own_flag, theirs);
      if (is_ready && !(theirs == launch_.signature)) {
        give_up(header_, Trouble::kMismatch, link_.rank, launch_.signature, theirs);
        agrees = false;
        for_peers([&](uint32_t peer) { packs[peer] = {}; });
        return true;
      }
      awaited = link_.rank;
      for_peers([&](uint32_t peer) {
        packs[peer] = lines[peer].payload();
        if (position_of(peer) >= launch_.bytes || lines[peer].carry(flags[peer])) return;
        awaited = launch_.peers[peer].rank;
        is_ready = false;
      });
      return is_ready;
    });
    return __all_sync(~0U, arrived && agrees);
  }

  // Replaces our own contribution, `pack`, with the result.
  template <class PositionOf>
  __device__ __forceinline__ bool reduce(bool has_message, const PositionOf& position_of,
                                         Pack& pack) const {
    Pack packs[kPeers];
    if (!receive(has_message, position_of, packs)) return false;
    Accumulator<Format, 1> terms[kPeers + 1];
#pragma unroll
    for (uint32_t rank = 0; rank <= kPeers; ++rank) {
      Pack term = pack;
      if (rank < kPeers && rank < launch_.rank) term = packs[rank];
      if (rank > 0 && rank > launch_.rank) term = packs[rank - 1];
      terms[rank].set_narrow(0, term);
    }
    with_operator<Format>(header_.op, [&](auto combine) {
#pragma unroll
      for (uint32_t width = 1; width <= kPeers; width *= 2) {
#pragma unroll
        for (uint32_t left = 0; left + width <= kPeers; left += 2 * width) {
          terms[left].absorb(terms[left + width], combine);
        }
      }
    });
    terms[0].finish(header_);
    pack = terms[0].narrow(0);
    return true;
  }

  // Returns the slots just read to their senders.
  __device__ __forceinline__ void release(bool had_message) {
    __syncthreads();
    const uint64_t message = counters_.received;
    counters_.received += had_message ? 1 : 0;
    if (threadIdx.x >= kPeers) return;
    if (had_message) return_slot(header_, lane_, link_.memory, message);
    counters_of(header_, lane_, link_.rank) = counters_;
  }

  const DirectLaunch& launch_;
  const LaunchHeader& header_;
  uint32_t lane_;
  bool is_link_;
  DirectPeer link_;
  uint32_t line_;       // Where this thread's lines lie in an inbox's first slot.
  uint32_t slice_ = 0;  // Where the current slice begins in every part.
  LinkCounters counters_{};
  uint64_t credit_ = 0;
  bool stopped_ = false;
  Pack tail_{};
};

}  // namespace mycoll::device
