#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "base/layout/coding.h"
#include "base/layout/part.h"
#include "base/layout/signature.h"
#include "engine/call.h"
#include "sched/scheduler.h"

namespace mycoll {

// A call made ready for an executor: its plans, and its buffers cut into parts and slices.
struct Job {
  // One plan for each channel, owned by the Planner. They differ only in their peers and parts.
  std::span<const Plan> plans;
  // Sent in every message's header, and compared by the receiver.
  Signature signature{};
  // The call that a stall in this job is reported as.
  AwaitedCall awaited{};
  Dtype dtype = Dtype::kOpaque;  // The type that is reduced; kOpaque if the call only moves bytes.
  Reduction reduction;
  Coding coding;
  Duration timeout{};  // Call::timeout.
  // Whether some slice is of a kind that can be coded, in whatever mode it is sent.
  bool may_code = false;
  // The input parts, and then the output parts from index `first_output` on. A call that is made in
  // place has only its chunks, which are both.
  std::vector<Part> parts;
  size_t first_output = 0;
  KernelChoice kernel;  // The fused executor's kernel. Coalesced collectives use the interpreter.
  uint64_t slices = 1;  // The number of passes: the slice count of the longest part.
  // Whether a slice that goes to all peers is written once, to this rank's MulticastSlots.
  bool multicasts = false;
  uint16_t writers = 0;  // See JobHeader::writers.
  // For a kernel: pass i runs on lane (first_lane + i) % lanes.
  uint32_t lanes = 1;
  uint32_t first_lane = 0;

  [[nodiscard]] const Plan& plan() const { return plans.front(); }
  // The channel that `lane` belongs to, when `count` lanes are divided into a contiguous range for
  // each channel.
  [[nodiscard]] size_t channel_of(uint32_t lane, uint32_t count) const {
    return lane * plans.size() / count;
  }
  // The index in `parts` of an input or output operand.
  [[nodiscard]] size_t index_of(const Operand& operand) const {
    return (operand.kind == OperandKind::kInput ? 0 : first_output) + operand.index;
  }
  [[nodiscard]] const Part& part_of(const Operand& operand) const {
    return parts[index_of(operand)];
  }
  [[nodiscard]] uint64_t total_bytes() const {
    uint64_t bytes = 0;
    for (const Part& part : parts) bytes += part.bytes;
    return bytes;
  }
};

// The ranks that the jobs' plans exchange data with, sorted and without duplicates.
std::vector<int> peers_of(std::span<const Job> jobs);

// The packed CallIdentity for the headers of the call's messages. A send and its receive get the
// same value: both are recorded as a send, without a peer.
uint64_t identity_of(const Call& call, uint32_t number, Sequence sequence);

// The call's signature for the history, error reports and comparisons between ranks. Unlike
// identity_of(), it keeps the direction and peer of a send or receive. Its size is that of the
// largest part, or Signature::kSizedByPart for all_to_all, where ranks' sizes may differ.
Signature summary_of(const Call& call, uint32_t number, Sequence sequence);

// The properties of the call that the scheduler chooses by.
CallShape call_shape_of(const Call& call);

// Turns valid calls into jobs, and owns the plans that they point to. Not thread-safe.
class Planner {
 public:
  // `scheduler` must outlive the planner.
  Planner(int rank, Scheduler& scheduler, Sequence sequence = Sequence::kCpu)
      : rank_(rank), scheduler_(scheduler), sequence_(sequence) {}

  // Chooses how to run a valid call, and makes its job. `number` is a collective's number in its
  // sequence, or the tag of a send or receive. The job must not outlive the planner.
  Job prepare(const Call& call, uint32_t number);

 private:
  std::span<const Plan> plans_for(const Call& call, const CallShape& call_shape,
                                  const Choice& choice);

  int rank_;
  Scheduler& scheduler_;
  Sequence sequence_;
  std::map<PlanRequest, std::vector<Plan>> plans_;
};

// A planner with a scheduler of its own.
struct Planning {
  Planning(int rank, const ExecutorCaps& caps, GroupTopology topology, Sequence sequence)
      : scheduler(caps, std::move(topology)), planner(rank, scheduler, sequence) {}

  Scheduler scheduler;
  Planner planner;
};

}  // namespace mycoll
