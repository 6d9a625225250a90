// The direct plans over LL and LL128, specialised.
//
// Interpreting a plan takes several times longer than moving a small call's data, and keeps too
// little of a large one's in flight. This worker sends the very messages that the interpreter
// would, so ranks may differ in which they use, and it folds in the same order with the same code.
// But its loops are unrolled against the kernel's arguments, and its state is in registers: each
// thread holds its cells of every rank's slice, and thread i of every warp tracks the link to rank
// i, whose flag the others fetch by shuffle. Warps meet only to give slots back.
#pragma once

#include "kernels/device_fold.cuh"

namespace mycoll::device {

template <class Format, class Cell, uint32_t kRanks>
class DirectWorker {
 public:
  __device__ explicit DirectWorker(const DirectLaunch& launch)
      : launch_(launch),
        header_(launch.header),
        lane_(link_lane(header_, worker_number())),
        is_link_(is_peer(link_rank())),
        slot_(header_.links.slot(lane_, 0, Cell::kProtocol) +
              threadIdx.x % kWarpSize * kPackBytes) {}

  // Returns false, in all threads, after a fault.
  template <Shape kShape>
  __device__ __forceinline__ bool run() {
    if (is_link_) {
      counters_ = load_counters(header_, lane_, link_rank());
      credit_ = load_credit();
      stopped_ = load_stopped(header_);
    }
    if (has_tail(kShape) && launch_.tail_bytes > 0)
      tail_ = load_ragged(launch_.tail, launch_.tail_bytes);
    for (slice_ = worker_number(); slice_ < launch_.slices; slice_ += header_.links.lanes) {
      if (!run_pass<kShape>()) return false;
    }
    if (has_tail(kShape) && owns_tail_) store_ragged(launch_.tail, launch_.tail_bytes, tail_);
    return true;
  }

 private:
  static constexpr bool kIsLl = Cell::kProtocol == Protocol::kLl;
  static constexpr uint32_t kTiles = kIsLl ? 1 : ll128_tiles_per_warp(kRanks);

  __device__ static constexpr bool has_tail(Shape shape) {
    return shape == Shape::kOneShotAllReduce || shape == Shape::kTwoShotAllReduce;
  }

  // A warp that has failed still goes on to release(), where the others learn of it.
  template <Shape kShape>
  __device__ __forceinline__ bool run_pass() {
    constexpr bool kTail = has_tail(kShape);
    // Only a two-shot plan has parts of different sizes.
    const auto own_bytes = [&](uint32_t /*rank*/) { return bytes_in(launch_.own); };
    const auto their_bytes = [&](uint32_t rank) {
      return bytes_in(kShape == Shape::kTwoShotAllReduce ? launch_.ranks[rank].part : launch_.own);
    };
    const bool has_own = is_link_ && (slice_ == 0 || own_bytes(0) > 0);
    const bool has_theirs = is_link_ && (slice_ == 0 || their_bytes(link_rank() % kRanks) > 0);

    Cell cells[kRanks][kTiles];
    for_ranks([&](uint32_t rank) {
      for_tiles([&](uint32_t tile) {
        if (kShape == Shape::kOneShotAllReduce && rank > 0) {
          cells[rank][tile].pack = cells[0][tile].pack;
        } else {
          cells[rank][tile].pack = load<kTail>(launch_.ranks[rank].part, tile);
        }
      });
    });
    bool is_good = send(has_theirs, their_bytes,
                        [&](uint32_t rank, uint32_t tile) { return cells[rank][tile].pack; });
    if (!kIsLl) prefetch_next_slice<kShape == Shape::kOneShotAllReduce ? 1 : kRanks>();
    is_good = is_good && receive(has_own, own_bytes, cells);
    // Having heard from its peers, this block will end even if the next kernel fills the GPU.
    if (is_good && has_own && slice_ + header_.links.lanes >= launch_.slices) admit_next_kernel();

    if constexpr (kShape != Shape::kExchange) {
      Pack sums[kTiles];
      fold_packs<Format, kRanks>(
          header_, header_.ranks,
          [&](uint32_t rank, uint32_t tile) { return cells[rank][tile].pack; }, sums);
      if (kShape == Shape::kTwoShotAllReduce) {
        is_good = is_good && send(has_own, own_bytes,
                                  [&](uint32_t /*rank*/, uint32_t tile) { return sums[tile]; });
      }
      if (is_good) for_tiles([&](uint32_t tile) { store<kTail>(launch_.own, tile, sums[tile]); });
      if (!release(has_own, is_good)) return false;
      if (kShape != Shape::kTwoShotAllReduce) return true;
      for_ranks([&](uint32_t rank) { for_tiles([&](uint32_t tile) { cells[rank][tile] = {}; }); });
      is_good = receive(has_theirs, their_bytes, cells);
    }
    for_ranks([&](uint32_t rank) {
      if (!is_good || (kShape != Shape::kExchange && rank == launch_.rank)) return;
      for_tiles([&](uint32_t tile) {
        store<kTail>(launch_.ranks[rank].part, tile, cells[rank][tile].pack);
      });
    });
    return release(has_theirs, is_good);
  }

  template <class Body>
  __device__ __forceinline__ static void for_ranks(const Body& body) {
    unrolled<kRanks>(body);
  }
  template <class Body>
  __device__ __forceinline__ static void for_tiles(const Body& body) {
    unrolled<kTiles>(body);
  }

  __device__ __forceinline__ bool is_peer(uint32_t rank) const {
    return rank < header_.ranks && rank != launch_.rank;
  }
  __device__ __forceinline__ static uint32_t link_rank() { return threadIdx.x % kWarpSize; }
  __device__ __forceinline__ const PeerMemory& link() const {
    return launch_.ranks[link_rank()].memory;
  }
  __device__ __forceinline__ uint64_t load_credit() const {
    return load_relaxed(credit_in(header_, lane_, link().inbox));
  }

  // In the current slice.
  __device__ __forceinline__ uint32_t bytes_in(const DirectPart& part) const {
    if (slice_ < part.whole_slices) return launch_.slice_bytes;
    return slice_ == part.whole_slices ? part.last_bytes : 0;
  }
  // Each warp has a run of the slice's tiles.
  __device__ __forceinline__ static uint32_t number_of(uint32_t tile) {
    return threadIdx.x / kWarpSize * kTiles + tile;
  }
  __device__ __forceinline__ static bool has_tile(uint32_t bytes, uint32_t tile) {
    return number_of(tile) * Cell::kTileBytes < bytes;
  }
  // Of this thread's pack, in the slice and in the part.
  __device__ __forceinline__ static uint32_t position(uint32_t tile) {
    return number_of(tile) * Cell::kTileBytes + Cell::place() * kPackBytes;
  }
  __device__ __forceinline__ uint64_t offset(uint32_t tile) const {
    return uint64_t{slice_} * launch_.slice_bytes + position(0) + tile * Cell::kTileBytes;
  }

  // The incomplete pack is read first and written last, since a call here would serialise the rest.
  template <bool kTail>
  __device__ __forceinline__ Pack load(const DirectPart& part, uint32_t tile) const {
    if (position(tile) + kPackBytes > bytes_in(part)) return kTail ? tail_ : Pack{};
    const std::byte* address = part.source + offset(tile);
    return kIsLl ? load_pack(address) : load_streaming(address);
  }
  template <bool kTail>
  __device__ __forceinline__ void store(const DirectPart& part, uint32_t tile, Pack pack) {
    if (position(tile) + kPackBytes <= bytes_in(part)) {
      if (kIsLl) return store_pack(part.target + offset(tile), pack);
      store_streaming(part.target + offset(tile), pack);
    } else if (kTail && position(tile) < bytes_in(part)) {
      tail_ = pack;
      owns_tail_ = true;
    }
  }

  template <uint32_t kParts>
  __device__ __forceinline__ void prefetch_next_slice() const {
    constexpr uint32_t kCacheLine = 128;
    const uint32_t next = slice_ + header_.links.lanes;
    const uint32_t at = threadIdx.x * kCacheLine;
    unrolled<kParts>([&](uint32_t rank) {
      const DirectPart& part = launch_.ranks[rank].part;
      if (next < part.whole_slices && at < launch_.slice_bytes) {
        prefetch(part.source + uint64_t{next} * launch_.slice_bytes + at);
      }
    });
  }

  // This thread's cell in the slot of the message with `flag`, whose low bits are its number's.
  __device__ __forceinline__ std::byte* cell_in(std::byte* box, uint32_t flag,
                                                uint32_t tile) const {
    return box +
           (slot_ + flag % kSlotDepth * header_.links.slot_stride() +
            number_of(0) * Cell::kWireBytes) +
           tile * Cell::kWireBytes;
  }

  // Sends each peer its slice. `has_message` is about this thread's link.
  template <class BytesOf, class PackOf>
  __device__ __forceinline__ bool send(bool has_message, const BytesOf& bytes_of,
                                       const PackOf& pack_of) {
    const uint64_t message = counters_.sent;
    if (has_message && !stopped_ && message >= credit_ + kSlotDepth) {
      stopped_ = !wait_for(header_, launch_.signature, link_rank(), [&] {
        credit_ = load_credit();
        return message < credit_ + kSlotDepth;
      });
    }
    if (__any_sync(~0U, stopped_)) return false;

    const uint32_t own_flag = flag_of(header_, message);
    for_ranks([&](uint32_t rank) {
      const uint32_t flag = __shfl_sync(~0U, own_flag, rank);
      if (!is_peer(rank)) return;
      for_tiles([&](uint32_t tile) {
        if (!has_tile(bytes_of(rank), tile)) return;
        Cell::store(cell_in(launch_.ranks[rank].memory.outbox, flag, tile), pack_of(rank, tile),
                    flag);
      });
    });
    if (has_message && threadIdx.x < kWarpSize) {
      write_header(link().outbox + header_.links.header(lane_, message), launch_.signature,
                   own_flag);
    }
    counters_.sent += has_message ? 1 : 0;
    return true;
  }

  // Waits for each peer's slice, and leaves our own cells as they are.
  template <class BytesOf>
  __device__ __forceinline__ bool receive(bool has_message, const BytesOf& bytes_of,
                                          Cell (&cells)[kRanks][kTiles]) {
    const uint32_t own_flag = flag_of(header_, counters_.received);
    uint32_t flags[kRanks];
    for_ranks([&](uint32_t rank) { flags[rank] = __shfl_sync(~0U, own_flag, rank); });
    const auto for_incoming = [&](const auto& body) {
      for_ranks([&](uint32_t rank) {
        for_tiles([&](uint32_t tile) {
          if (is_peer(rank) && has_tile(bytes_of(rank), tile)) body(rank, tile);
        });
      });
    };

    bool wants_payload = kIsLl || !launch_.is_patient;
    bool agrees = true;
    uint32_t awaited = 0;
    const bool arrived = wait_for<true>(header_, launch_.signature, awaited, [&] {
      __syncwarp();
      if (wants_payload) {
        for_incoming([&](uint32_t rank, uint32_t tile) {
          cells[rank][tile].load(cell_in(launch_.ranks[rank].memory.inbox, flags[rank], tile));
        });
      }
      Signature theirs = launch_.signature;
      bool is_ready = true;
      if (has_message) {
        credit_ = load_credit();  // Which saves the next send a round trip.
        const std::byte* header = link().inbox + header_.links.header(lane_, counters_.received);
        is_ready = try_read_header<Cell::kProtocol>(header, own_flag, theirs);
      }
      if (is_ready && !(theirs == launch_.signature)) {
        give_up(header_, Trouble::kMismatch, link_rank(), launch_.signature, theirs);
        agrees = false;
      }
      if (!__all_sync(~0U, agrees)) return true;
      if (const uint32_t silent = __ballot_sync(~0U, !is_ready)) {
        awaited = __ffs(static_cast<int>(silent)) - 1;
        return false;
      }
      if (!wants_payload) {
        wants_payload = true;
        return false;
      }
      for_incoming([&](uint32_t rank, uint32_t tile) {
        if (cells[rank][tile].carries(flags[rank])) return;
        is_ready = false;
        awaited = rank;
      });
      const uint32_t lacking = __ballot_sync(~0U, !is_ready);
      if (lacking != 0) awaited = __shfl_sync(~0U, awaited, __ffs(static_cast<int>(lacking)) - 1);
      return lacking == 0;
    });
    for_incoming([&](uint32_t rank, uint32_t tile) { cells[rank][tile].unwrap(); });
    return __all_sync(~0U, arrived && agrees);
  }

  // Returns the slots just read to their senders, unless some warp has failed.
  __device__ __forceinline__ bool release(bool had_message, bool is_good) {
    if (!sync_worker_unless(!is_good)) return false;
    const uint64_t message = counters_.received;
    counters_.received += had_message ? 1 : 0;
    if (is_link_ && threadIdx.x < kWarpSize) {
      if (had_message) return_slot(header_, lane_, link(), message);
      counters_of(header_, lane_, link_rank()) = counters_;
    }
    return true;
  }

  const DirectLaunch& launch_;
  const LaunchHeader& header_;
  uint32_t lane_;
  bool is_link_;
  uint32_t slot_;  // Where this thread's cell of the first tile lies in an inbox's first slot.
  uint32_t slice_ = 0;
  LinkCounters counters_{};
  uint64_t credit_ = 0;
  bool stopped_ = false;
  bool owns_tail_ = false;
  Pack tail_{};
};

}  // namespace mycoll::device
