// What the engine is asked to do, in terms of plain memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>
#include <vector>

#include "base/collective.h"
#include "base/compression.h"
#include "base/dtype.h"
#include "base/group_ranks.h"
#include "watch/waits.h"

namespace mycoll {

struct Span {
  std::byte* data = nullptr;
  uint64_t bytes = 0;
};

inline bool overlap(const Span& a, const Span& b) {
  return a.bytes > 0 && b.bytes > 0 && a.data < b.data + b.bytes && b.data < a.data + a.bytes;
}

struct Reduction {
  ReduceOp op = ReduceOp::kNone;
  double factor = 1;  // What PREMUL_SUM multiplies this rank's input by. It may differ by rank.
  // If not null, a factor in GPU memory that replaces `factor`: a double for float64 and
  // complex128, else a float.
  const void* device_factor = nullptr;
  // The factor is of the call's own dtype instead, which may then be an integer. For CUDA calls
  // only.
  bool is_factor_narrow = false;

  bool operator==(const Reduction&) const = default;
};

// One rank's arguments for a collective, a send or a receive. The number of buffers depends on the
// collective; n is the number of ranks:
//
//                                   inputs                 outputs
//   all_reduce, reduce              none (in place) or 1   1
//   broadcast                       none: in place         1
//   all_gather, gather              1                      n (gather: on the root only)
//   reduce_scatter, scatter         n (scatter: root only) 1
//   all_to_all                      n                      n
//   send / recv                     1 / none               none / 1
//   barrier                         none                   none
//
// Inputs and outputs may overlap in only one way: the rank's own part of the input may be exactly
// its own part of the output.
struct Call {
  Collective collective = Collective::kBarrier;
  Dtype dtype = Dtype::kOpaque;
  std::vector<Span> inputs;
  std::vector<Span> outputs;
  Reduction reduction;
  int64_t root = 0;  // For a send or a receive, the other rank.
  int tag = 0;
  // The group's mode when the call was made. It may not apply to the call: see
  // applied_compression().
  Compression compression = Compression::kAuto;
  // Optional copies into and out of the buffers, which must be ordered with the group's other
  // calls. For a CPU call, `copy_in` runs when the call starts and `copy_out` when it has
  // succeeded, on any thread. For a CUDA call, they enqueue their work before and after the kernel.
  std::function<void()> copy_in = nullptr;
  std::function<void()> copy_out = nullptr;
  // Optional, for a CPU collective whose sizes depend on the previous collective's result. It runs
  // when the call starts, and its result replaces `outputs`.
  std::function<std::vector<Span>()> make_outputs = nullptr;
  // Set for a CPU collective that is ordered only with other out-of-band ones, and so does not
  // queue behind the ordinary CPU collectives.
  bool is_out_of_band = false;
  // Set if the program can make no other call until this one is over, which the fault detector uses
  // to recognise deadlocks.
  bool blocks_program = false;
  // Set for an internal collective, which must be out of band: a stall in it is reported as a stall
  // of this user call, or of the group's start-up.
  std::optional<AwaitedCall> on_behalf_of = std::nullopt;
  // A timeout that replaces the group's. Zero if it has none.
  Duration timeout = Duration::zero();

  // The total size of this rank's inputs or of its outputs, whichever is larger.
  [[nodiscard]] uint64_t bytes() const;
  [[nodiscard]] Compression applied_compression() const {
    return compression_for(compression, collective, dtype, reduction.op, bytes());
  }
  // The lossy mode that applies to the call, or else kAuto.
  [[nodiscard]] Compression agreed_compression() const {
    return is_lossy(compression) ? agreed_form_of(applied_compression()) : Compression::kAuto;
  }
};

// A CPU barrier that is not ordered with the ordinary CPU collectives.
Call out_of_band_barrier();

// An all_gather of `records`, which has one for each rank, and ours at `rank`.
template <class Record>
Call all_gather_in_place(std::vector<Record>& records, int rank) {
  static_assert(std::is_trivially_copyable_v<Record>);
  Call call;
  call.collective = Collective::kAllGather;
  for (Record& record : records) {
    call.outputs.push_back({reinterpret_cast<std::byte*>(&record), sizeof(record)});
  }
  call.inputs = {call.outputs[rank]};
  return call;
}

// A send or a receive of no data.
Call empty_message(Collective direction, int peer, int tag);

// Throws a UsageError if the call is wrong in a way that one rank can tell by itself.
void validate(const Call& call, const GroupRanks& members);

}  // namespace mycoll
