// What the engine is asked to do, in terms of plain memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/collective.h"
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
  double factor = 1;  // For PREMUL_SUM. It may differ between ranks.
  // If not null, a factor in GPU memory that replaces `factor`: a double for float64 and
  // complex128, else a float.
  const void* device_factor = nullptr;

  bool operator==(const Reduction&) const = default;
};

// Buffers, by collective; n is the number of ranks:
//
//                                   inputs                 outputs
//   all_reduce, reduce, broadcast   none: in place         1
//   all_gather, gather              1                      n (gather: on the root only)
//   reduce_scatter, scatter         n (scatter: root only) 1
//   all_to_all                      n                      n
//   send / recv                     1 / none               none / 1
//   barrier                         none                   none
//
// The only overlap allowed between inputs and outputs is that the rank's own part of the one is
// exactly its own part of the other.
struct Call {
  Collective collective = Collective::kBarrier;
  Dtype dtype = Dtype::kOpaque;
  std::vector<Span> inputs;
  std::vector<Span> outputs;
  Reduction reduction;
  int64_t root = 0;  // For a send or a receive, the other rank.
  int tag = 0;
  // Optional copies into and out of the buffers, which must keep the call's place among the others.
  // For a CPU call they run when its turn comes and when it has succeeded, on any thread; for a
  // CUDA call they enqueue their work around the kernel.
  std::function<void()> copy_in = nullptr;
  std::function<void()> copy_out = nullptr;
  // For a CPU collective whose sizes depend on the one before: replaces `outputs` in its turn.
  std::function<std::vector<Span>()> make_outputs = nullptr;
  // For a CPU collective: it is ordered only with others that stand aside.
  bool is_out_of_band = false;
  // As for a AwaitedCall.
  bool blocks_program = false;
  // For one that stands aside: it is the engine's own, made for the sake of this.
  std::optional<AwaitedCall> serves = std::nullopt;

  // The larger of this rank's input and output.
  [[nodiscard]] uint64_t bytes() const;
};

Call out_of_band_barrier();

// A send or a receive of no data.
Call empty_message(Collective direction, int peer, int tag);

// Throws a UsageError if the call is wrong in a way that one rank can tell by itself.
void validate(const Call& call, const GroupRanks& members);

}  // namespace mycoll
