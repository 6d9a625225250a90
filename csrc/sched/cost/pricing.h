// What a call's single stages and messages cost. The cost model and the simulator share it.
#pragma once

#include <array>
#include <set>

#include "base/dtype.h"
#include "sched/executor_caps.h"
#include "sched/kernel_choice.h"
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

// What pricing needs to know of the plans for a call, gathered over some or all of its ranks.
struct PlanSummary {
  int chunks = 1;
  bool has_partials = false;
  std::set<PlanShape> shapes;

  void add(const Plan& plan);
};

// Times are in microseconds.
class Pricing {
 public:
  Pricing(const CallShape& call_shape, const Choice& choice, const ExecutorCaps& caps,
          const PlanSummary& plans);

  // The kernel whose costs apply. If ranks use different ones, that is the interpreter, since the
  // others wait for it.
  [[nodiscard]] const KernelChoice& kernel() const { return kernel_; }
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
  KernelChoice kernel_;
  double slice_bytes_;   // On average.
  double tensor_share_;  // Of a plan's accesses to tensors, those that are really made.
  Overheads overheads_;
  double lane_bandwidth_;
  std::array<double, kPathKinds> latencies_{};
};

}  // namespace mycoll
