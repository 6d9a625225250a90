// The costs of a call's individual stages and messages, shared by the cost model and the simulator.
#pragma once

#include <array>
#include <set>

#include "base/dtype.h"
#include "sched/cost/coded_sizes.h"
#include "sched/executor_caps.h"
#include "sched/kernel_choice.h"
#include "sched/plan.h"

namespace mycoll {

// The properties of a call on which the scheduler's choice may depend.
struct CallShape {
  Collective collective = Collective::kAllReduce;
  Dtype dtype = Dtype::kOpaque;  // The type that is reduced; kOpaque if the call only moves bytes.
  uint64_t bytes = 0;  // The size of an in-place call's buffer, or else of the largest part.
  // Whether each rank multiplies its input by a factor of its own, as in PREMUL_SUM.
  bool scales_inputs = false;
  // The parts differ in size, or their size is no multiple of kPackBytes.
  bool has_ragged_parts = false;
  // See agreed_form_of(). Since kOff is priced as kAuto, turning compression off changes no plan,
  // and so no result.
  Compression compression = Compression::kAuto;

  auto operator<=>(const CallShape&) const = default;
};

// The scheduler's decision on how to run a call.
struct Choice {
  Algorithm algorithm = Algorithm::kOneShot;
  Protocol protocol = Protocol::kSimple;
  int channels = 1;  // Each channel has its own plan, and a share of the lanes.

  bool operator==(const Choice&) const = default;
};

// The request for rank 0's plan, with that rank as the root.
PlanRequest request_for(const CallShape& call_shape, Algorithm algorithm,
                        const GroupTopology& topology);

// How many times larger than its input a plan's largest message is.
uint32_t widening_of(Dtype dtype, bool has_partials);

// A count of operands, by kind. Each stands for one slice, and Pricing converts the count to bytes.
struct Volume {
  // Reads of the input and writes of the output.
  double in_tensors = 0;
  // Messages in the tensor's own type.
  double narrow_messages = 0;
  // Messages that carry partials, in the wide type.
  double wide_messages = 0;
  // Those of `narrow_messages` that carry a rank's input, which codes to less than a sum does.
  double input_messages = 0;

  // Counts `operand`, an element of plan.operands_of(stage).
  void add(const Plan& plan, size_t stage, const Operand& operand) {
    ++(operand.kind != OperandKind::kPeer ? in_tensors
       : operand.partial                  ? wide_messages
                                          : narrow_messages);
    if (plan.carries_input(stage, operand)) ++input_messages;
  }
  Volume& operator+=(const Volume& other);
  Volume operator*(double times) const {
    return {times * in_tensors, times * narrow_messages, times * wide_messages,
            times * input_messages};
  }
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

// Converts counts of stages and operands into bytes and times, for one call run with one Choice.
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
  // The fixed cost of the call, or of each kernel if it needs several.
  [[nodiscard]] double call() const { return overheads_.call; }

  // The bytes that the operands move, including the widening of partials and the protocol's flags.
  [[nodiscard]] double bytes_in(const Volume& volume) const;
  // The bytes that are left of the messages if they are coded to these sizes.
  [[nodiscard]] double coded_bytes_in(const Volume& volume, const CodedSizes& sizes) const;
  // The load that the operands put on `resource`: bytes_in(), less what coding is expected to save
  // on a network, and a discount on device memory for LL128 messages, which stay in the cache.
  [[nodiscard]] double bytes_on(const Resource& resource, const Volume& volume) const;
  // The fixed costs of `stages` stages that have these operands in total.
  [[nodiscard]] double overhead_of(double stages, const Volume& volume) const {
    return stages * overheads_.stage + volume.operands() * overheads_.operand +
           volume.messages() * overheads_.message;
  }
  // The time that one lane takes to read or write the operands' bytes.
  [[nodiscard]] double lane_time_for(const Volume& volume) const {
    return bytes_in(volume) / (1e3 * lane_bandwidth_);
  }
  // The latency of one hop over this kind of path, with the chosen protocol.
  [[nodiscard]] double latency_of(PathKind kind) const {
    return latencies_.at(static_cast<size_t>(kind));
  }

 private:
  uint32_t widening_;
  Part part_;
  KernelChoice kernel_;
  double slice_bytes_;  // On average.
  // The fraction of the plan's accesses to tensors that the kernel really makes.
  double tensor_share_;
  Overheads overheads_;
  double lane_bandwidth_;
  CodedSizes coded_sizes_;
  double codes_below_;  // The GB/s of a NIC from which it is expected to carry plain slices.
  std::array<double, kPathKinds> latencies_{};
};

}  // namespace mycoll
