// What a call's single stages and messages cost. The cost model and the simulator share it.
#pragma once

#include <array>

#include "base/dtype.h"
#include "sched/executor_caps.h"
#include "sched/plan.h"

namespace mycoll {

// All of a call that its schedule may depend on.
struct CallShape {
  Collective collective = Collective::kAllReduce;
  Dtype dtype = Dtype::kOpaque;  // Of the folds; opaque if there are none.
  uint64_t bytes = 0;            // Of an in-place call's buffer, or else of the largest part.
  bool scales_inputs = false;
  bool has_ragged_parts = false;  // They differ in size, or are no multiples of 16 bytes.

  auto operator<=>(const CallShape&) const = default;
};

struct Choice {
  Algorithm algorithm = Algorithm::kOneShot;
  Protocol protocol = Protocol::kSimple;
  int channels = 1;  // Each has its own plan, and a share of the lanes.

  bool operator==(const Choice&) const = default;
};

// The request for rank 0's plan, with that rank as the root.
PlanRequest request_for(const CallShape& call_shape, Algorithm algorithm,
                        const GroupTopology& topology);

// Whether the GPU has direct kernels for the call by LL and LL128, as far as all ranks can tell.
bool is_specialised(const CallShape& call_shape, const Choice& choice, int ranks);

// How many times larger than its input a plan's largest message is.
uint32_t widening_of(Dtype dtype, bool has_partials);

// Operands, counted by their sizes.
struct Volume {
  double in_tensors = 0;
  double narrow_messages = 0;
  double wide_messages = 0;

  void add(const Operand& operand) {
    ++(operand.kind != OperandKind::kPeer ? in_tensors
       : operand.partial                  ? wide_messages
                                          : narrow_messages);
  }
  Volume& operator+=(const Volume& other);
  [[nodiscard]] double messages() const { return narrow_messages + wide_messages; }
  [[nodiscard]] double operands() const { return in_tensors + messages(); }
};

// Times are in microseconds.
class Pricing {
 public:
  // `chunks` and `has_partials` are those of the plan.
  Pricing(const CallShape& call_shape, const Choice& choice, const ExecutorCaps& caps,
          const GroupTopology& topology, int chunks, bool has_partials);

  [[nodiscard]] uint64_t passes() const { return part_.slice_count(); }
  [[nodiscard]] uint64_t part_bytes() const { return part_.bytes; }
  [[nodiscard]] double call() const { return overheads_.call; }

  [[nodiscard]] double bytes_in(const Volume& volume) const;
  [[nodiscard]] double bytes_on(const Resource& resource, const Volume& volume) const;
  [[nodiscard]] double overhead_of(double stages, const Volume& volume) const {
    return stages * overheads_.stage + volume.operands() * overheads_.operand +
           volume.messages() * overheads_.message;
  }
  [[nodiscard]] double lane_time_for(const Volume& volume) const {
    return bytes_in(volume) / (1e3 * lane_bandwidth_);
  }
  [[nodiscard]] double latency_of(PathKind kind) const {
    return latencies_.at(static_cast<size_t>(kind));
  }

 private:
  uint32_t widening_;
  Part part_;
  double slice_bytes_;   // On average.
  double tensor_share_;  // Of a plan's accesses to tensors, those that are really made.
  Overheads overheads_;
  double lane_bandwidth_;
  std::array<double, kPathKinds> latencies_{};
};

}  // namespace mycoll
