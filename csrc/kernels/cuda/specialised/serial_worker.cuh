// The specialised worker for small calls of a group that spans hosts. It runs a plan with one step
// in each stage, such as a tree's or a ring's, on a single slice. It sends the same messages as the
// interpreter, and folds in the same order.
//
// Such a call is a chain of hops, so what counts is the time from a message's arrival until the
// next one leaves. Each warp therefore has its own run of the slice, whose slots are resolved
// before it arrives, and which it polls while the first warp polls the headers.
//
// A link within the host is flagged: it carries LL or LL128, by `Cell`. One to another host is
// plain: it carries Simple, through the proxy. In a call by Simple, all links are plain.
#pragma once

#include "kernels/cuda/fold.cuh"
#include "kernels/cuda/specialised/serial_links.cuh"

namespace mycoll::device {

template <class Format, class Cell>
class SerialWorker {
 public:
  // `links` is the worker's own shared memory, for kMostSerialLinks.
  __device__ SerialWorker(const SerialLaunch& launch, SerialLink* links)
      : launch_(launch), header_(launch.header), links_(links), control_(launch, links) {}

  // Runs all steps on this worker's slice. Returns false, in all threads, after a fault.
  __device__ __forceinline__ bool run() {
#pragma unroll 1
    for (uint32_t index = 0; index < launch_.step_count; ++index) {
      const SerialStep& step = launch_.steps[index];
      if (step.part.has_slice(worker_number()) && !run_step(step, index + 1 == launch_.step_count))
        return false;
    }
    return true;
  }

 private:
  static constexpr bool kIsLl = Cell::kProtocol == Protocol::kLl;
  static constexpr uint32_t kTiles = serial_tiles_per_warp(Cell::kProtocol);
  // LL128 carries no partials that are wider than the tensor's type.
  static constexpr uint32_t kWidening = kIsLl ? widening_of<Format>() : 1;
  static constexpr uint32_t kMostTiles = kTiles * kWidening;

  // A thread's packs of one operand, one from each tile of its warp's run. Only a wide partial
  // fills them all.
  struct Run {
    Pack packs[kMostTiles];
  };

  // A source of the current step, and this thread's cells of it.
  struct Source {
    uint32_t link;    // Or SerialStep::kTensor.
    bool is_flagged;  // And has cells for this warp.
    bool is_partial;
    SerialLink::Slot slot;
    Cell cells[kMostTiles];
  };

  __device__ __forceinline__ bool run_step(const SerialStep& step, bool is_last) {
    const Slice slice = step.part.slice(worker_number());
    bytes_ = slice.bytes;
    signature_ = launch_.signature.for_part(step.part.bytes);
    const Run own = has_tensor_source(step) ? load_tensor(slice.data) : Run{};
    const bool failed = is_first_warp() && !control_.open(step, signature_, Cell::kProtocol);
    Run result{};
    if (!sync_worker_unless(failed) || !combine_sources(step, own, result)) return false;
    send(step, result);
    if (is_first_warp()) control_.announce(step, signature_);
    // This worker waits for no peer any more, and so can end even if the next kernel fills the GPU.
    if (is_last) launch_dependents();
    if (step.output != nullptr) store_tensor(step.output + (slice.data - step.part.data), result);
    sync_worker();
    if (is_first_warp()) control_.close(step, signature_, plain_bytes(step.sends_partials));
    return true;
  }

  __device__ __forceinline__ static bool is_first_warp() { return threadIdx.x < kWarpSize; }
  __device__ __forceinline__ static bool has(uint32_t links, uint32_t link) {
    return (links >> link & 1) != 0;
  }
  __device__ __forceinline__ static bool has_tensor_source(const SerialStep& step) {
    return __popc(step.incoming) < step.source_count;
  }

  // How many tiles a warp's run has.
  __device__ __forceinline__ static uint32_t tiles_in(bool is_partial) {
    return is_partial ? kMostTiles : kTiles;
  }
  // The number, within the operand, of tile `i` of this warp's run.
  __device__ __forceinline__ static uint32_t tile_of(bool is_partial, uint32_t i) {
    return threadIdx.x / kWarpSize * tiles_in(is_partial) + i;
  }
  // Calls `body(i, tile)` for each tile of this warp's run.
  template <class Body>
  __device__ __forceinline__ static void for_tiles(bool is_partial, const Body& body) {
    unrolled<kMostTiles>([&](uint32_t i) {
      if (i < tiles_in(is_partial)) body(i, tile_of(is_partial, i));
    });
  }
  // The offset of this thread's pack in a tensor's slice or in a plain slot.
  __device__ __forceinline__ static uint32_t pack_at(uint32_t tile) {
    return tile * Cell::kTileBytes + Cell::pack_index() * kPackBytes;
  }
  // The offset of this thread's cell in a flagged slot.
  __device__ __forceinline__ static uint32_t cell_at(uint32_t tile) {
    return tile * Cell::kWireBytes + threadIdx.x % kWarpSize * kPackBytes;
  }
  __device__ __forceinline__ uint32_t plain_bytes(bool is_partial) const {
    return is_partial && kWidening > 1 ? round_up(bytes_, kSlotGranule) * kWidening : bytes_;
  }
  // Whether flagged messages have cells for this warp.
  __device__ __forceinline__ bool has_cells() const {
    return threadIdx.x / kWarpSize * kTiles < flagged_tiles(Cell::kProtocol, bytes_, header_.ranks);
  }

  __device__ __forceinline__ Run load_tensor(const std::byte* slice) const {
    Run run{};
    for_tiles(false, [&](uint32_t i, uint32_t tile) {
      if (pack_at(tile) < bytes_) run.packs[i] = load_within(slice, bytes_, pack_at(tile));
    });
    return run;
  }
  __device__ __forceinline__ void store_tensor(std::byte* slice, const Run& run) const {
    for_tiles(false, [&](uint32_t i, uint32_t tile) {
      if (pack_at(tile) < bytes_) store_within(slice, bytes_, pack_at(tile), run.packs[i]);
    });
  }

  // Receives the step's sources, and folds them or copies the only one into `result`. Returns
  // false, in all threads, after a fault.
  __device__ __forceinline__ bool combine_sources(const SerialStep& step, const Run& own,
                                                  Run& result) const {
    if constexpr (!std::is_void_v<Format>) {
      if (step.folds) return fold(step, own, result);
    }
    result = own;
    if (step.incoming == 0) return true;
    Source only[1] = {source_at(step, 0)};
    if (!receive(step.incoming, own, only)) return false;
    unrolled<kTiles>([&](uint32_t i) { result.packs[i] = only[0].cells[i].pack; });
    return true;
  }

  // Takes the sources two at a time. The cells of more would not fit the registers.
  __device__ __forceinline__ bool fold(const SerialStep& step, const Run& own, Run& result) const {
    using Sum = Accumulator<Format, kTiles>;
    const auto term_of = [&](const Source& source) {
      Sum term;
      if (kWidening > 1 && source.is_partial) {
        unrolled<kMostTiles>([&](uint32_t i) { term.set_wide(i, source.cells[i].pack); });
      } else {
        unrolled<kTiles>([&](uint32_t i) { term.set_narrow(i, source.cells[i].pack); });
      }
      term.scale_if(source.link == SerialStep::kTensor && step.scales_tensor, header_);
      return term;
    };
    Sum sum{};
    Sum stack[kMostSpills - 1];  // A pair is one level of the tree.
    Sum* spill = stack;
    const uint32_t count = step.source_count;
#pragma unroll 1
    for (uint32_t first = 0; first < count; first += 2) {
      Source pair[2] = {source_at(step, first), source_at(step, first + 1)};
      if (!receive(first == 0 ? step.incoming : 0, own, pair)) return false;
      Sum both = term_of(pair[0]);
      if (first + 1 < count) both.absorb(term_of(pair[1]), header_.op);
      add_pairwise(sum, spill, both, first / 2, ceil_div(count, 2U), header_.op);
    }
    if (step.sends_partials) {
      unrolled<kMostTiles>([&](uint32_t i) { result.packs[i] = sum.wide(i); });
    } else {
      sum.finish(header_);
      unrolled<kTiles>([&](uint32_t i) { result.packs[i] = sum.narrow(i); });
    }
    return true;
  }

  __device__ __forceinline__ Source source_at(const SerialStep& step, uint32_t index) const {
    const uint32_t link = step.source(index);
    const bool is_flagged = has(step.incoming & ~launch_.plain_links, link) && has_cells();
    return {link,
            is_flagged,
            has(step.partials, link),
            has(step.incoming, link) ? links_[link].incoming : SerialLink::Slot{},
            {}};
  }

  // Waits for the headers of the links in `announced` and for `sources`, and leaves their plain
  // values in the packs of their cells. The tensor's are those of `own`. Returns false, in all
  // threads, after a fault.
  template <uint32_t kCount>
  __device__ __forceinline__ bool receive(uint32_t announced, const Run& own,
                                          Source (&sources)[kCount]) const {
    if (!sync_worker_unless(!await_messages(is_first_warp() ? announced : 0, sources)))
      return false;
    for_cells(sources, [&](Source& source, uint32_t i) {
      Cell& cell = source.cells[i];
      cell.drop_flags();
      cell.pack = Cell::whole_of(cell.pack);
      if (source.link == SerialStep::kTensor) cell.pack = own.packs[i];
    });
    for_cells(sources, [&](Source& source, uint32_t i) {
      const uint32_t at = pack_at(tile_of(source.is_partial, i));
      load_pack_if(has(launch_.plain_links, source.link) && i < tiles_in(source.is_partial) &&
                       at < plain_bytes(source.is_partial),
                   source.slot.data + at, source.cells[i].pack);
    });
    return true;
  }

  // Calls `body(source, i)` for each cell of each source, also for those that it does not use. The
  // bodies predicate their loads, since behind a branch each would wait for the one before.
  template <uint32_t kCount, class Body>
  __device__ __forceinline__ static void for_cells(Source (&sources)[kCount], const Body& body) {
    unrolled<kCount * kMostTiles>(
        [&](uint32_t cell) { body(sources[cell / kMostTiles], cell % kMostTiles); });
  }

  // Polls this warp's cells of the flagged `sources` until they are complete, and the headers of
  // the links in `without_header` until they have come. Returns false after a fault.
  template <uint32_t kCount>
  __device__ __forceinline__ bool await_messages(uint32_t without_header,
                                                 Source (&sources)[kCount]) const {
    const auto is_polled = [](const Source& source, uint32_t i) {
      return source.is_flagged && i < tiles_in(source.is_partial);
    };
    bool agrees = true;
    uint32_t awaited = 0;
    const bool arrived = wait_for<true>(header_, signature_, awaited, [&] {
      __syncwarp();  // An LL128 line must be read by one instruction.
      for_cells(sources, [&](Source& source, uint32_t i) {
        source.cells[i].load_if(is_polled(source, i),
                                source.slot.data + cell_at(tile_of(source.is_partial, i)));
      });
      if (without_header != 0)
        without_header = control_.poll_headers(without_header, signature_, agrees);

      uint32_t incomplete = 0;
      for_cells(sources, [&](const Source& source, uint32_t i) {
        const bool is_stale = source.cells[i].difference_from(source.slot.flag) != 0;
        incomplete |= uint32_t{is_polled(source, i) && is_stale} << source.link;
      });
      const uint32_t missing = without_header | or_across_warp(Cell::has_flag() ? incomplete : 0);
      if (missing != 0) awaited = links_[__ffs(static_cast<int>(missing)) - 1].peer.rank;
      return missing == 0 || !agrees;
    });
    return arrived && agrees;
  }

  // Writes `run` to the slots of the step's destinations.
  __device__ __forceinline__ void send(const SerialStep& step, const Run& run) const {
#pragma unroll 1
    for (uint32_t links = has_cells() ? step.outgoing : 0; links != 0; links &= links - 1) {
      const uint32_t link = __ffs(static_cast<int>(links)) - 1;
      const SerialLink::Slot slot = links_[link].outgoing;
      for_tiles(step.sends_partials, [&](uint32_t i, uint32_t tile) {
        if (has(launch_.plain_links, link)) {
          store_pack_if(pack_at(tile) < plain_bytes(step.sends_partials), slot.data + pack_at(tile),
                        run.packs[i]);
        } else {
          __syncwarp();  // An LL128 line must be written by one instruction.
          Cell::send_if(true, slot.data + cell_at(tile), Cell::share_of(run.packs[i]), slot.flag);
        }
      });
    }
  }

  const SerialLaunch& launch_;
  const LaunchHeader& header_;
  const SerialLink* links_;
  SerialLinks control_;  // Used only by the first warp.
  // Of the current step:
  uint32_t bytes_ = 0;  // The size of its slice, in the tensor's own type.
  Signature signature_{};
};

}  // namespace mycoll::device
