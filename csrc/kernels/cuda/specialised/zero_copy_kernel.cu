// all_reduce, all_gather and reduce_scatter on buffers that peers read and write in place.
//
// The ranks' host threads do not wait for each other, so none knows whether all ranks' buffers are
// shared. The GPUs settle that: a rank with a shared buffer runs this kernel ahead of the usual
// one, and offers the buffer to its peers. If all ranks offer one, and all have mapped them, the
// call is made here and the usual kernel returns at once. A rank without a shared buffer just sends
// its usual messages, and the first to arrive ends the attempt. All of this happens on the call's
// first lane, which every block reads, so ranks may differ in their numbers of blocks.

#include "kernels/cuda/entry_points.h"
#include "kernels/cuda/fold.cuh"
#include "kernels/cuda/specialised/dispatch.cuh"

namespace mycoll {
namespace device {
namespace {

template <class Format, uint32_t kRanks>
class ZeroCopyWorker {
 public:
  struct Memory {
    BufferOffer offers[kRanks];
    std::byte* parts[kRanks];  // Where the part that this rank handles lies in each rank's buffer.
  };

  __device__ ZeroCopyWorker(const ZeroCopyLaunch& launch, Memory& memory)
      : launch_(launch),
        header_(launch.header),
        memory_(memory),
        lane_(link_lane(header_, 0)),
        peer_(threadIdx.x),
        is_link_(peer_ < header_.ranks && peer_ != launch.rank) {}

  // Makes the call if all ranks' buffers are shared, and records in GroupState::zero_copy_succeeded
  // whether it did. Returns false, in all threads, after a fault.
  __device__ bool run() {
    bool has_offer = true;
    if (peer_ == launch_.rank) memory_.offers[peer_] = launch_.offer;
    if (!sync_worker_unless(is_link_ && !exchange_offers(has_offer))) return withdraw_offer();
    const bool is_agreed = sync_worker_unless(!has_offer) && sync_worker_unless(!locate_part());
    if ((threadIdx.x | blockIdx.x) == 0) header_.group->zero_copy_succeeded = is_agreed ? 1 : 0;
    if (!is_agreed) return true;
    if ((threadIdx.x | blockIdx.x) == 0) atomicAdd(&header_.group->zero_copy_calls, 1);

    move();
    if (!is_last_block_done()) return true;
    return sync_worker_unless(is_link_ && !exchange_done()) || withdraw_offer();
  }

 private:
  static constexpr uint32_t kPacks = 16 / kRanks;  // A thread's loads in flight, for each source.
  static constexpr uint32_t kWords = sizeof(BufferOffer) / sizeof(uint64_t);

  __device__ const PeerMemory& link() const { return launch_.peers[peer_]; }
  __device__ BufferOffer* offer_in(std::byte* box) const {
    return reinterpret_cast<BufferOffer*>(box + header_.links.offer(lane_));
  }
  __device__ bool has_message(Signature& signature) const {
    return try_read_header<Protocol::kSimple>(
        link().inbox + header_.links.header(lane_, counters_.received),
        flag_of(header_, counters_.received), signature);
  }

  // The BufferOffer::key for an offer's words, ahead of the link's message number `message`. Never
  // zero.
  __device__ static uint64_t key_of(const uint64_t* words, uint64_t message) {
    uint64_t key = message;
#pragma unroll
    for (uint32_t i = 1; i < kWords; ++i) {
      key = (key ^ key >> 29) * 0xbf58476d1ce4e5b9 + words[i];
    }
    return (key ^ key >> 32) * 0x94d049bb133111eb | 1;
  }

  // No fence is needed: the buffer was written by earlier kernels, whose end has flushed it.
  __device__ void send_offer() const {
    const auto* words = reinterpret_cast<const uint64_t*>(&launch_.offer);
    auto* outgoing = reinterpret_cast<uint64_t*>(offer_in(link().outbox));
    sit_out_link_delay();
    for (uint32_t i = 1; i < kWords; ++i) store_relaxed(outgoing + i, words[i]);
    store_relaxed(outgoing, key_of(words, counters_.sent));
  }

  // Has the first block send our offer to this thread's peer, and waits for the peer's offer or for
  // an ordinary message, in which case `has_offer` is false. Returns false after a fault.
  __device__ bool exchange_offers(bool& has_offer) {
    counters_ = load_counters(header_, lane_, peer_);
    if (load_stopped(header_)) return false;
    if (blockIdx.x == 0) send_offer();

    const auto* incoming = reinterpret_cast<const uint64_t*>(offer_in(link().inbox));
    auto* words = reinterpret_cast<uint64_t*>(&memory_.offers[peer_]);
    return wait_for(header_, launch_.offer.signature, peer_, [&] {
      // The header is read before the offer. A peer may send its next message right after an offer,
      // so the opposite order could miss the offer and then see only the message.
      Signature unused;
      const bool has_begun = has_message(unused);
      uint64_t loaded[kWords];
      unrolled<kWords - 1>([&](uint32_t i) { loaded[i + 1] = load_relaxed(incoming + i + 1); });
      loaded[0] = load_acquire(incoming);
      unrolled<kWords>([&](uint32_t i) { words[i] = loaded[i]; });
      has_offer = loaded[0] == key_of(loaded, counters_.received);
      return has_offer || has_begun;
    });
  }

  // Sets memory_.parts for this thread's rank. Returns false unless every rank has mapped that
  // rank's buffer. A signature mismatch also returns false, and is left for the usual kernel to
  // report.
  __device__ bool locate_part() const {
    if (peer_ >= header_.ranks) return true;
    const BufferOffer& offer = memory_.offers[peer_];
    bool is_known =
        offer.signature == launch_.offer.signature && offer.segment < kMostSharedSegments;
    for (uint32_t rank = 0; rank < header_.ranks; ++rank) {
      is_known &= memory_.offers[rank].updates[peer_] >= offer.updates[peer_];
    }
    if (!is_known) return false;
    std::byte* buffer =
        is_link_ ? launch_.segments[peer_ * kMostSharedSegments + offer.segment] + offer.offset
                 : launch_.buffer;
    memory_.parts[peer_] = buffer + launch_.part_at;
    return true;
  }

  __device__ void move() const {
    const uint64_t whole = launch_.part_bytes / kPackBytes * kPackBytes;
    move_runs(whole);
    const auto tail = static_cast<uint32_t>(launch_.part_bytes - whole);
    if (tail == 0 || (threadIdx.x | blockIdx.x) != 0) return;
    move_packs<1>(
        [&](const std::byte* part, uint32_t /*row*/) { return load_ragged(part + whole, tail); },
        [&](std::byte* part, uint32_t /*row*/, Pack pack) {
          store_ragged(part + whole, tail, pack);
        });
  }

  // Moves the part's first `end` bytes, in runs of kPacks packs for each thread of a warp. Warps
  // draw their next run from an atomic counter, which keeps them within one stretch of memory and
  // has them end together; fixed equal shares take a sixth longer. Each run makes one draw, so the
  // last draw wraps the counter to zero.
  __device__ __forceinline__ void move_runs(uint64_t end) const {
    const auto runs = static_cast<uint32_t>(ceil_div<uint64_t>(end, kPacks * kSlotGranule));
    const uint32_t warp_thread = threadIdx.x % kWarpSize;
    for (uint32_t run = threadIdx.x / kWarpSize * gridDim.x + blockIdx.x; run < runs;) {
      const uint32_t drawn = warp_thread == 0 ? atomicInc(&header_.group->runs_drawn, runs - 1) : 0;
      const uint64_t at = uint64_t{run} * kPacks * kSlotGranule + warp_thread * kPackBytes;
      const auto rows = static_cast<uint32_t>(
          min(ceil_div<uint64_t>(end - min(at, end), kSlotGranule), uint64_t{kPacks}));
      move_packs<kPacks>(
          [&](const std::byte* part, uint32_t row) {
            return row < rows ? load_pack(part + at + row * kSlotGranule) : Pack{};
          },
          [&](std::byte* part, uint32_t row, Pack pack) {
            if (row < rows) store_pack(part + at + row * kSlotGranule, pack);
          });
      run = gridDim.x * (blockDim.x / kWarpSize) + __shfl_sync(~0U, drawn, 0);
    }
  }

  template <uint32_t kRows, class Load, class Store>
  __device__ __forceinline__ void move_packs(const Load& load, const Store& store) const {
    Pack results[kRows];
    if (launch_.source != nullptr) {
      unrolled<kRows>([&](uint32_t row) { results[row] = load(launch_.source, row); });
    } else {
      Pack packs[kRanks][kRows] = {};
      unrolled<kRanks>([&](uint32_t rank) {
        if (rank >= header_.ranks) return;
        unrolled<kRows>([&](uint32_t row) { packs[rank][row] = load(memory_.parts[rank], row); });
      });
      fold_packs<Format, kRanks>(
          header_, header_.ranks, [&](uint32_t rank, uint32_t row) { return packs[rank][row]; },
          results);
    }
    const uint32_t targets = launch_.target != nullptr ? 1 : header_.ranks;
    for (uint32_t i = 0, rank = launch_.rank; i < targets;
         ++i, rank = rank + 1 < targets ? rank + 1 : 0) {
      std::byte* part = launch_.target != nullptr ? launch_.target : memory_.parts[rank];
      unrolled<kRows>([&](uint32_t row) { store(part, row, results[row]); });
    }
  }

  // Counts this block as done with the peers' buffers, and returns whether all blocks now are. The
  // last block wraps the counter to zero. Its one system-scope fence in exchange_done() then covers
  // the writes of all, where a fence in each block would take several times as long.
  __device__ bool is_last_block_done() const {
    sync_worker();
    const uint32_t last = gridDim.x - 1;
    return !sync_worker_unless(threadIdx.x == 0 &&
                               count_in_order(&header_.group->blocks_done, last) == last);
  }

  // Tells the peer that we are done with its buffer, and waits until it is done with ours. Returns
  // false if the wait was given up.
  __device__ bool exchange_done() {
    const Signature& signature = launch_.offer.signature;
    // The peer consumed all earlier messages before it made its offer, so no credit is needed.
    release_fence();
    sit_out_link_delay();
    write_header(link().outbox + header_.links.header(lane_, counters_.sent), signature,
                 flag_of(header_, counters_.sent));
    Signature unused;
    if (!wait_for(header_, signature, peer_, [&] { return has_message(unused); })) return false;
    return_slot(header_, lane_, link(), counters_.received);
    counters_of(header_, lane_, peer_) = {counters_.sent + 1, counters_.received + 1};
    return true;
  }

  // Retracts our offer after a fault, so that a peer which comes late does not write a buffer that
  // has since been reused. Always returns false.
  __device__ bool withdraw_offer() const {
    if (is_link_) store_relaxed(&offer_in(link().outbox)->key, 0);
    return false;
  }

  const ZeroCopyLaunch& launch_;
  const LaunchHeader& header_;
  Memory& memory_;
  uint32_t lane_;
  uint32_t peer_;  // The rank whose link this thread serves.
  bool is_link_;
  LinkCounters counters_{};
};

template <class Format, uint32_t kRanks>
struct ZeroCopyKernel {
  using Argument = ZeroCopyLaunch;
  __device__ __forceinline__ static void run(const ZeroCopyLaunch& launch) {
    using Worker = ZeroCopyWorker<Format, kRanks>;
    __shared__ typename Worker::Memory memory;
    await_previous_kernel();
    const BusyClock clock(launch.header);
    if (!Worker(launch, memory).run()) return await_exit_permission(launch.header);
    clock.stop();
  }
};

}  // namespace

#define MYCOLL_DEFINE_ZERO_COPY(name, dtype, ranks) \
  MYCOLL_DEFINE_KERNEL(name##_##dtype##_##ranks, ZeroCopyKernel<FormatOf<Dtype::k##dtype>, ranks>)
MYCOLL_FOR_FORMATS_AND_RANKS(MYCOLL_DEFINE_ZERO_COPY, zero_copy)

}  // namespace device

const void* zero_copy_kernel(Dtype dtype, int ranks) {
  if (!has_specialised_kernels(dtype, ranks)) return nullptr;
  if (dtype == Dtype::kOpaque) dtype = Dtype::kFloat32;  // The kernel of any format can copy.
  return device::by_format_and_ranks(dtype, ranks, [](auto format, auto compiled) {
    return device::entry_point<
        device::ZeroCopyKernel<decltype(format), decltype(compiled)::value>>();
  });
}

}  // namespace mycoll
