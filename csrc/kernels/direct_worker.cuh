// The one-shot and two-shot all_reduce plans over LL, specialised.
//
// At these sizes interpreting a plan takes longer than moving its data. This worker sends the very
// messages that the interpreter would, and folds in the same order with the same code, but keeps
// everything in registers: each thread owns one pack of a slice, and in every warp thread p also
// tracks the link to rank p, which the others learn of by shuffle.
#pragma once

#include "kernels/device_fold.cuh"

namespace mycoll::device {

template <class Format>
class DirectWorker {
 public:
  __device__ DirectWorker(const DirectLaunch& launch, uint32_t lane)
      : launch_(launch),
        header_(launch.header),
        lane_(lane),
        peer_(threadIdx.x % kWarpSize),
        is_link_(peer_ < header_.ranks && peer_ != launch.rank),
        offset_(threadIdx.x * kPackBytes) {
    if (!is_link_) return;
    link_ = launch.peers[peer_];
    counters_ = load_counters(header_, lane, peer_);
    credit_ = load_relaxed(credit_in(header_, lane, link_.memory.inbox));
    failed_ = load_stopped(header_);
  }

  __device__ __forceinline__ void run() {
    const Part& own_part = launch_.peers[launch_.rank].part;
    for (uint64_t index = lane_; index < launch_.slices; index += header_.links.lanes) {
      const bool has_own = own_part.has_slice(index);
      const bool has_theirs = is_link_ && link_.part.has_slice(index);
      const Slice own = has_own ? own_part.slice(index) : Slice{};
      const Slice theirs = has_theirs ? link_.part.slice(index) : Slice{};

      Pack input{};
      load(own, input);
      if (launch_.is_two_shot) {
        scatter(has_theirs, theirs);
      } else {
        send_to_all(has_own, own.bytes, input);
      }

      const Pack result = reduce(has_own, own.bytes, input);
      if (launch_.is_two_shot) send_to_all(has_own, own.bytes, result);
      store(own, result);
      if (!release(has_own)) return;
      if (!launch_.is_two_shot) continue;

      receive(has_theirs, theirs.bytes,
              [&](uint32_t rank, Pack pack) { store(from_thread(theirs, rank), pack); });
      if (!release(has_theirs)) return;
    }
  }

 private:
  // How many peers' packs a thread has in flight at once.
  static constexpr uint32_t kBatch = 8;

  struct LlSlot {
    std::byte* data;
    uint32_t flag;
    uint32_t bytes;  // Zero if the link carries no payload now.
  };

  template <class T>
  __device__ __forceinline__ static T from_thread(const T& value, uint32_t thread) {
    struct Words {
      uint32_t at[sizeof(T) / 4];
    };
    auto words = bits_as<Words>(value);
#pragma unroll
    for (uint32_t& word : words.at) word = __shfl_sync(~0U, word, thread);
    return bits_as<T>(words);
  }

  template <class Body>
  __device__ __forceinline__ void for_batch(uint32_t base, const Body& body) const {
#pragma unroll
    for (uint32_t i = 0; i < kBatch; ++i) {
      if (base + i >= header_.ranks) break;
      body(i, base + i);
    }
  }

  __device__ __forceinline__ bool is_whole(const Slice& slice) const {
    return offset_ + kPackBytes <= slice.bytes && is_aligned(slice.data, kPackBytes);
  }
  __device__ __forceinline__ void load_if_ragged(const Slice& slice, Pack& pack) const {
    if (offset_ >= slice.bytes || is_whole(slice)) return;
    pack = load_ragged(slice.data + offset_, slice.bytes - offset_);
  }
  __device__ __forceinline__ void load(const Slice& slice, Pack& pack) const {
    load_if_ragged(slice, pack);
    if (is_whole(slice)) pack = load_pack(slice.data + offset_);
  }
  __device__ __forceinline__ void store(const Slice& slice, Pack pack) const {
    if (offset_ >= slice.bytes || failed_) return;
    if (is_whole(slice)) return store_pack(slice.data + offset_, pack);
    store_ragged(slice.data + offset_, min(slice.bytes - offset_, kPackBytes), pack);
  }

  __device__ __forceinline__ LlSlot slot_in(std::byte* box, uint64_t message,
                                            uint32_t bytes) const {
    return {box + header_.links.ll_slot(lane_, message), flag_of(header_, message), bytes};
  }

  // Takes the next slot of this thread's link, if it has a message to send, and sends the header.
  __device__ __forceinline__ LlSlot begin_message(bool has_message, uint32_t bytes) {
    has_message &= is_link_;
    const uint64_t message = counters_.sent;
    if (has_message && !failed_ && message >= credit_ + kSlotDepth) {
      failed_ = !wait_for(header_, launch_.signature, peer_, [&] {
        credit_ = load_relaxed(credit_in(header_, lane_, link_.memory.inbox));
        return message < credit_ + kSlotDepth;
      });
    }
    failed_ = __any_sync(~0U, failed_);
    if (!has_message || failed_) return {};
    ++counters_.sent;
    if (threadIdx.x < kWarpSize) {
      write_header(link_.memory.outbox + header_.links.header(lane_, message), launch_.signature,
                   flag_of(header_, message));
    }
    return slot_in(link_.memory.outbox, message, bytes);
  }

  __device__ __forceinline__ void send(const LlSlot& slot, Pack pack) const {
    if (offset_ < slot.bytes)
      LlLines::store(LlLines::find(slot.data, threadIdx.x), pack, slot.flag);
  }

  __device__ __forceinline__ void send_to_all(bool has_message, uint32_t bytes, Pack pack) {
    const LlSlot slot = begin_message(has_message, bytes);
#pragma unroll 2
    for (uint32_t rank = 0; rank < header_.ranks; ++rank) send(from_thread(slot, rank), pack);
  }

  // Sends each peer its slice.
  __device__ __forceinline__ void scatter(bool has_message, const Slice& theirs) {
    const LlSlot slot = begin_message(has_message, theirs.bytes);
    // Apart from the others, because a call between two loads would serialise them.
    const bool any_ragged =
        __any_sync(~0U, theirs.bytes % kPackBytes != 0 || !is_aligned(theirs.data, kPackBytes));
#pragma unroll 1
    for (uint32_t base = 0; base < header_.ranks; base += kBatch) {
      Pack packs[kBatch] = {};
      for_batch(base, [&](uint32_t i, uint32_t rank) {
        const Slice slice = from_thread(theirs, rank);
        if (is_whole(slice)) packs[i] = load_pack(slice.data + offset_);
      });
      if (any_ragged) {
        for_batch(base, [&](uint32_t i, uint32_t rank) {
          load_if_ragged(from_thread(theirs, rank), packs[i]);
        });
      }
      for_batch(base, [&](uint32_t i, uint32_t rank) { send(from_thread(slot, rank), packs[i]); });
    }
  }

  __device__ __forceinline__ Pack reduce(bool has_message, uint32_t bytes, Pack input) {
    Accumulator<Format, 1> sum{};
    receive(has_message, bytes, [&](uint32_t rank, Pack pack) {
      Accumulator<Format, 1> term;
      term.set_narrow(0, rank == launch_.rank ? input : pack);
      sum.absorb(term, rank == 0, header_.op);
    });
    sum.finish(header_);
    return sum.narrow(0);
  }

  // Calls `use` with this thread's pack from each rank in turn; it is undefined where there is
  // none. Headers are polled along with the payload, which saves a round trip.
  template <class Use>
  __device__ __forceinline__ void receive(bool has_message, uint32_t bytes, const Use& use) {
    const LlSlot own = slot_in(link_.memory.inbox, counters_.received, is_link_ ? bytes : 0);
    bool awaits_header = has_message && is_link_;
#pragma unroll 1
    for (uint32_t base = 0; base < header_.ranks && !failed_; base += kBatch) {
      LlSlot slots[kBatch];
      LlLines lines[kBatch] = {};
      uint32_t missing = 0;
      for_batch(base, [&](uint32_t i, uint32_t rank) {
        slots[i] = from_thread(own, rank);
        slots[i].data = LlLines::find(slots[i].data, threadIdx.x);
        missing |= offset_ < slots[i].bytes ? 1U << i : 0;
      });

      uint32_t awaited = 0;
      const bool arrived = wait_for(header_, launch_.signature, awaited, [&] {
#pragma unroll
        for (uint32_t i = 0; i < kBatch; ++i) {
          if (missing >> i & 1) lines[i] = LlLines::load(slots[i].data);
        }
        if (awaits_header) awaits_header = !check_header(own.flag);
#pragma unroll
        for (uint32_t i = 0; i < kBatch; ++i) {
          if ((missing >> i & 1) && lines[i].carry(slots[i].flag)) missing &= ~(1U << i);
        }
        awaited = awaits_header ? peer_ : base + __ffs(missing) - 1;
        return failed_ || (!awaits_header && missing == 0);
      });
      failed_ = __any_sync(~0U, failed_ || !arrived);
      for_batch(base, [&](uint32_t i, uint32_t rank) { use(rank, lines[i].payload()); });
    }
  }

  // Returns whether the header has arrived.
  __device__ __forceinline__ bool check_header(uint32_t flag) {
    Signature theirs;
    const std::byte* header = link_.memory.inbox + header_.links.header(lane_, counters_.received);
    if (!try_read_header<Protocol::kLl>(header, flag, theirs)) return false;
    if (theirs == launch_.signature) return true;
    give_up(header_, Trouble::kMismatch, peer_, launch_.signature, theirs);
    failed_ = true;
    return true;
  }

  // Returns the slots just read to their senders. False, in all threads, after a fault.
  __device__ __forceinline__ bool release(bool had_message) {
    if (!sync_worker_unless(failed_)) return false;
    if (!is_link_) return true;
    if (threadIdx.x < kWarpSize && had_message) {
      return_slot(header_, lane_, link_.memory, counters_.received);
    }
    counters_.received += had_message ? 1 : 0;
    if (threadIdx.x < kWarpSize) counters_of(header_, lane_, peer_) = counters_;
    return true;
  }

  const DirectLaunch& launch_;
  const LaunchHeader& header_;
  uint32_t lane_;
  uint32_t peer_;
  bool is_link_;
  uint32_t offset_;  // Of this thread's pack in a slice.
  DirectPeer link_{};
  LinkCounters counters_{};
  uint64_t credit_ = 0;
  bool failed_ = false;
};

}  // namespace mycoll::device
