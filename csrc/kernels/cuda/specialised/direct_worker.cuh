// The specialised worker for direct (one-shot and two-shot) plans over LL and LL128.
//
// Interpreting a plan takes several times longer than moving a small call's data, and keeps too
// little of a large call's data in flight. This worker sends the same messages as the interpreter,
// so ranks may differ in which they use, and it folds in the same order with the same code. But its
// loops are unrolled against the kernel's arguments, and its state is in registers: each warp holds
// one run (kTiles consecutive tiles) of every rank's slice, and its thread i tracks the link to
// rank i, whose flag the other threads fetch by shuffle. Warps synchronise only to give slots back.
//
// The worker is bound by its instruction count. So runs are sent whole, even past the end of a
// slice, and sets of ranks are bit masks.
#pragma once

#include "kernels/cuda/fold.cuh"

namespace mycoll::device {

template <class Format, class Cell, uint32_t kRanks>
class DirectWorker {
 public:
  __device__ explicit DirectWorker(const DirectLaunch& launch)
      : launch_(launch),
        header_(launch.header),
        lane_(link_lane(header_, worker_number())),
        is_link_(link_rank() < header_.ranks && link_rank() != launch.rank),
        link_(launch.ranks[link_rank() % kRanks]),
        links_(header_.links),
        cell_(in_register(links_.slot(lane_, 0, Cell::kProtocol) +
                          threadIdx.x / kWarpSize * kTiles * Cell::kWireBytes +
                          link_rank() * kPackBytes)) {
    links_.begin = in_register(links_.credit(lane_));
  }

  // Runs all passes of this worker's lane. Returns false, in all threads, after a fault.
  template <DirectShape kShape>
  __device__ __forceinline__ bool run() {
    if (kIsLl && launch_.tail_bytes > 0) tail_ = load_ragged(launch_.tail, launch_.tail_bytes);
    slice_ = worker_number() * launch_.slice_bytes;
    do {
      if (!run_pass<kShape>()) return false;
      slice_ += launch_.round_bytes;
    } while (slice_ < launch_.part_bytes);
    if (kIsLl && owns_tail_) store_ragged(launch_.tail, launch_.tail_bytes, tail_);
    return true;
  }

 private:
  static constexpr bool kIsLl = Cell::kProtocol == Protocol::kLl;
  static constexpr uint32_t kTiles = kIsLl ? 1 : ll128_tiles_per_run(kRanks);

  // The links that take part in one send or receive of the current pass.
  struct Links {
    bool has_message;  // Whether the link that this thread tracks carries a message.
    uint32_t has_run;  // A bit for each peer whose message has data for this warp.
  };

  // Handles the current slice of every part. A warp that has failed still goes on to the barrier in
  // release(), where the other warps learn of the failure.
  template <DirectShape kShape>
  __device__ __forceinline__ bool run_pass() {
    constexpr bool kIsTwoShot = kShape == DirectShape::kTwoShotAllReduce;
    const Links own = links_for(launch_.own.bytes);
    // Only two-shot's parts differ in size from rank to rank.
    const Links theirs = kIsTwoShot ? links_for(link_.bytes) : own;

    Cell cells[kRanks][kTiles];
    for_ranks([&](uint32_t rank) {
      if (kShape == DirectShape::kOneShotAllReduce && rank > 0) {
        for_tiles([&](uint32_t tile) { cells[rank][tile].pack = cells[0][tile].pack; });
      } else {
        load(cells[rank], launch_.ranks[rank].source, launch_.ranks[rank].bytes);
      }
    });
    // The first pass loads the link's state. That comes after the tensor loads are issued, which
    // would otherwise have to wait for these loads to return.
    if (is_link_ && slice_ < launch_.round_bytes) {
      counters_ = load_counters(header_, lane_, link_rank());
      credit_ = load_credit();
      stopped_ = shared_with_host(header_.group->stopped);
    }
    if (!kIsLl && kShape == DirectShape::kOneShotAllReduce) prefetch_next_slice();
    for_ranks([&](uint32_t rank) {
      for_tiles(
          [&](uint32_t tile) { cells[rank][tile].pack = Cell::share_of(cells[rank][tile].pack); });
    });
    if (!kIsLl && kShape == DirectShape::kExchange && launch_.tears_lines) send_flags_ahead(theirs);
    bool is_good =
        send(theirs, [&](uint32_t rank, uint32_t tile) { return cells[rank][tile].pack; }) &&
        receive(own, cells);
    // Lets the next kernel start early (programmatic dependent launch) only once the last pass has
    // received from the peers. This block can then end even if that kernel fills the GPU.
    if (is_good && own.has_message && slice_ + launch_.round_bytes >= launch_.part_bytes)
      launch_dependents();

    if constexpr (kShape == DirectShape::kExchange) {
      if (is_good) store_parts(own.has_run | 1U << launch_.rank, cells);
      return release(own, is_good);
    } else {
      Pack sums[kTiles] = {};
      const auto term = [&](uint32_t rank, uint32_t tile) { return cells[rank][tile].pack; };
      const auto sum = [&](uint32_t /*rank*/, uint32_t tile) { return sums[tile]; };
      fold_packs<Format, kRanks>(header_, header_.ranks, term, sums);
      if (kIsTwoShot) is_good = is_good && send(own, sum);
      if (is_good)
        store(launch_.own.target, launch_.own.bytes, [&](uint32_t tile) { return sums[tile]; });
      return release(own, is_good) && (!kIsTwoShot || collect(theirs));
    }
  }

  // The second half of two-shot all_reduce: receives and stores the parts that the peers reduced.
  __device__ __forceinline__ bool collect(const Links& links) {
    Cell cells[kRanks][kTiles] = {};
    const bool is_good = receive(links, cells);
    if (is_good) store_parts(links.has_run, cells);
    return release(links, is_good);
  }

  __device__ __forceinline__ void store_parts(uint32_t ranks, const Cell (&cells)[kRanks][kTiles]) {
    for_ranks([&](uint32_t rank) {
      const DirectRank& part = launch_.ranks[rank];
      store(part.target, has(ranks, rank) ? part.bytes : 0,
            [&](uint32_t tile) { return cells[rank][tile].pack; });
    });
  }

  template <class Body>
  __device__ __forceinline__ static void for_tiles(const Body& body) {
    unrolled<kTiles>(body);
  }
  template <class Body>
  __device__ __forceinline__ static void for_ranks(const Body& body) {
    unrolled<kRanks>(body);
  }
  __device__ __forceinline__ static bool has(uint32_t ranks, uint32_t rank) {
    return (ranks >> rank & 1) != 0;
  }

  __device__ __forceinline__ static uint32_t link_rank() { return threadIdx.x % kWarpSize; }
  __device__ __forceinline__ uint64_t load_credit() const {
    return device::load_credit(
        reinterpret_cast<const uint64_t*>(link_.memory.inbox + links_.credit(0)));
  }

  // The offset in a part at which this warp's run begins.
  __device__ __forceinline__ uint32_t run_at() const {
    return slice_ + threadIdx.x / kWarpSize * kTiles * Cell::kTileBytes;
  }
  // The offset in a part of this thread's first pack.
  __device__ __forceinline__ uint32_t position() const {
    return run_at() + Cell::pack_index() * kPackBytes;
  }
  __device__ __forceinline__ int32_t bytes_left(uint32_t bytes) const {
    return static_cast<int32_t>(bytes - position());
  }

  __device__ __forceinline__ Links links_for(uint32_t bytes) const {
    return {is_link_ && (slice_ == 0 || slice_ < bytes),
            __ballot_sync(~0U, is_link_ && run_at() < bytes)};
  }

  // Loads this thread's packs of a part. An incomplete last pack comes from tail_, which run()
  // reads before all passes and writes after them: an out-of-line call to load_ragged() here would
  // serialise the other loads.
  __device__ __forceinline__ void load(Cell (&cells)[kTiles], const std::byte* part,
                                       uint32_t bytes) const {
    const std::byte* address = opaque(part + position());
    for_tiles([&](uint32_t tile) {
      const bool is_whole =
          bytes_left(bytes) >= static_cast<int32_t>(tile * Cell::kTileBytes + kPackBytes);
      cells[tile] = {kIsLl ? tail_ : Pack{}};
      (kIsLl ? load_pack_if : load_streaming_if)(is_whole, address + tile * Cell::kTileBytes,
                                                 cells[tile].pack);
    });
  }
  template <class PackOf>
  __device__ __forceinline__ void store(std::byte* part, uint32_t bytes, const PackOf& pack_of) {
    std::byte* address = opaque(part + (position() + Cell::share_at()));
    for_tiles([&](uint32_t tile) {
      const bool is_whole =
          bytes_left(bytes) >= static_cast<int32_t>(tile * Cell::kTileBytes + kPackBytes);
      Cell::store_share_if(is_whole, address + tile * Cell::kTileBytes, pack_of(tile));
      if (!kIsLl || is_whole || bytes_left(bytes) <= 0) return;
      tail_ = pack_of(tile);
      owns_tail_ = true;
    });
  }

  // Prefetches the next pass's input into L2. Only for one-shot all_reduce: the other shapes have a
  // part for each rank, which leaves the cache no room for a prefetch.
  __device__ __forceinline__ void prefetch_next_slice() const {
    constexpr uint32_t kCacheLine = 128;
    const uint32_t at = slice_ + launch_.round_bytes + threadIdx.x * kCacheLine;
    if (threadIdx.x * kCacheLine < launch_.slice_bytes && at < launch_.own.bytes)
      prefetch(launch_.own.source + at);
  }

  // The address of this thread's first cell in the slot of the message with `flag`. A flag's low
  // bits are those of the message's number, and so select the slot.
  __device__ __forceinline__ std::byte* cell_in(std::byte* box, uint32_t flag) const {
    return opaque(box + (cell_ + flag % kSlotDepth * launch_.slot_stride));
  }

  __device__ __forceinline__ bool await_credit(const Links& links) {
    const auto has_credit = [&] { return counters_.sent < credit_ + kSlotDepth; };
    if (links.has_message && stopped_ == 0 && !has_credit()) {
      const bool got_credit = wait_for(header_, launch_.signature, link_rank(), [&] {
        credit_ = load_credit();
        return has_credit();
      });
      stopped_ = got_credit ? 0 : 1;
    }
    return !__any_sync(~0U, stopped_ != 0);
  }

  template <class PackOf>
  __device__ __forceinline__ bool send(const Links& links, const PackOf& pack_of) {
    if (!await_credit(links)) return false;
    const uint32_t own_flag = flag_of(header_, counters_.sent);
    send_runs(links.has_run, own_flag, pack_of);
    if (links.has_message && threadIdx.x < kWarpSize) {
      write_header(link_.memory.outbox + links_.header(0, counters_.sent), launch_.signature,
                   own_flag);
    }
    counters_.sent += links.has_message ? 1 : 0;
    return true;
  }

  // Calls `body(rank, flag, is_wanted)` for the ranks in the mask `ranks`, with the flag of each
  // one's link. LL with more than 2 ranks also calls it for the others, with `is_wanted` false: a
  // branch saves more than it costs only if it skips a good share of the accesses.
  template <class Body>
  __device__ __forceinline__ static void for_links(uint32_t ranks, uint32_t own_flag,
                                                   const Body& body) {
    constexpr bool kBranches = !kIsLl || kRanks == 2;
    uint32_t flags[kRanks];
    if (!kBranches)
      for_ranks([&](uint32_t rank) { flags[rank] = __shfl_sync(~0U, own_flag, rank); });
    for_ranks([&](uint32_t rank) {
      if (!kBranches) return body(rank, flags[rank], has(ranks, rank));
      if (has(ranks, rank)) body(rank, __shfl_sync(~0U, own_flag, rank), true);
    });
  }

  template <class PackOf>
  __device__ __forceinline__ void send_runs(uint32_t ranks, uint32_t own_flag,
                                            const PackOf& pack_of, bool takes_part = true) const {
    for_links(ranks, own_flag, [&](uint32_t rank, uint32_t flag, bool is_wanted) {
      std::byte* address = cell_in(launch_.ranks[rank].memory.outbox, flag);
      for_tiles([&](uint32_t tile) {
        Cell::send_if(is_wanted && takes_part, address + tile * Cell::kWireBytes,
                      pack_of(rank, tile), flag);
      });
    });
  }

  // For Tuning::ll128_tears: writes the LL128 flags ahead of their data, as a path that tears
  // 128-byte lines might. This shows that the tests would notice such a path.
  __device__ __forceinline__ void send_flags_ahead(const Links& links) {
    if (!await_credit(links) || threadIdx.x < kWarpSize) return;
    send_runs(
        links.has_run, flag_of(header_, counters_.sent),
        [](uint32_t /*rank*/, uint32_t /*tile*/) { return Pack{}; }, Cell::has_flag());
    __nanosleep(2000);
  }

  // Waits for each peer's header and run, and loads the run into `cells`. This rank's own cells
  // stay as they are. Returns false, in the whole warp, after a fault.
  __device__ __forceinline__ bool receive(const Links& links, Cell (&cells)[kRanks][kTiles]) {
    const uint32_t own_flag = flag_of(header_, counters_.received);
    const std::byte* header = link_.memory.inbox + links_.header(0, counters_.received);
    bool agrees = true;
    uint32_t polled = launch_.polls_header_first ? 0 : links.has_run;
    uint32_t awaited = 0;
    const bool arrived = wait_for<true>(header_, launch_.signature, awaited, [&] {
      for_links(polled, own_flag, [&](uint32_t rank, uint32_t flag, bool is_wanted) {
        const std::byte* address = cell_in(launch_.ranks[rank].memory.inbox, flag);
        for_tiles([&](uint32_t tile) {
          cells[rank][tile].load_if(is_wanted, address + tile * Cell::kWireBytes);
        });
      });
      Signature theirs = launch_.signature;
      bool has_header = true;
      if (links.has_message) {
        if (kIsLl || polled != 0) credit_ = load_credit();  // Saves the next send a round trip.
        has_header = try_read_header<Cell::kProtocol>(header, own_flag, theirs);
      }
      if (has_header && !(theirs == launch_.signature)) {
        give_up(header_, ErrorKind::kMismatch, link_rank(), launch_.signature, theirs);
        agrees = false;
      }
      if (!__all_sync(~0U, agrees)) return true;

      uint32_t missing = __ballot_sync(~0U, !has_header);
      if (missing == 0) {
        missing = links.has_run & (~polled | incomplete_runs(cells, own_flag));
        polled = links.has_run;
      }
      awaited = __ffs(static_cast<int>(missing)) - 1;
      return missing == 0;
    });
    for_ranks([&](uint32_t rank) {
      if (has(links.has_run, rank))
        for_tiles([&](uint32_t tile) { cells[rank][tile].drop_flags(); });
    });
    return __all_sync(~0U, arrived && agrees);
  }

  // A bit for each rank in whose loaded run some cell lacks the expected flag.
  __device__ __forceinline__ static uint32_t incomplete_runs(const Cell (&cells)[kRanks][kTiles],
                                                             uint32_t own_flag) {
    uint32_t ranks = 0;
    for_ranks([&](uint32_t rank) {
      const uint32_t flag = __shfl_sync(~0U, own_flag, rank);
      uint32_t difference = 0;
      for_tiles([&](uint32_t tile) { difference |= cells[rank][tile].difference_from(flag); });
      ranks |= (difference != 0 ? 1U : 0U) << rank;
    });
    return or_across_warp(Cell::has_flag() ? ranks : 0);
  }

  // Returns the slots just read to their senders, unless some warp has failed.
  __device__ __forceinline__ bool release(const Links& links, bool is_good) {
    if (!sync_worker_unless(!is_good)) return false;
    const uint64_t message = counters_.received;
    counters_.received += links.has_message ? 1 : 0;
    if (is_link_ && threadIdx.x < kWarpSize) {
      if (links.has_message) return_slot(header_, lane_, link_.memory, message);
      counters_of(header_, lane_, link_rank()) = counters_;
    }
    return true;
  }

  const DirectLaunch& launch_;
  const LaunchHeader& header_;
  uint32_t lane_;
  bool is_link_;  // Whether link_rank() is a peer, so that this thread tracks a link.
  const DirectRank link_;
  LinkLayout links_;    // Rebased so that its lane 0 is this worker's lane.
  uint32_t cell_;       // Where this thread's first cell lies in an inbox's first slot.
  uint32_t slice_ = 0;  // Where the current slice begins in every part.
  LinkCounters counters_{};
  uint64_t credit_ = 0;
  uint32_t stopped_ = 0;
  bool owns_tail_ = false;  // Whether this thread has the result for the incomplete last pack.
  Pack tail_{};             // The tensor's incomplete last pack, if it has one.
};

}  // namespace mycoll::device
