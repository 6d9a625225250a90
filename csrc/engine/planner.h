#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "base/layout/part.h"
#include "base/layout/signature.h"
#include "engine/call.h"
#include "sched/scheduler.h"

namespace mycoll {

// A call made ready for an executor.
struct Job {
  std::span<const Plan> plans;  // One for each channel. They differ only in their peers and parts.
  Signature signature{};
  AwaitedCall awaited{};
  Dtype dtype = Dtype::kOpaque;  // Of the folds; opaque if there are none.
  Reduction reduction;
  std::vector<Part> parts;  // The inputs, then the outputs, unless those are the same.
  size_t first_output = 0;
  KernelChoice kernel;  // For the fused executor, if the job is launched alone.
  uint64_t slices = 1;  // Of the longest part.
  // For a kernel: pass i runs on lane (first_lane + i) % lanes.
  uint32_t lanes = 1;
  uint32_t first_lane = 0;

  [[nodiscard]] const Plan& plan() const { return plans.front(); }
  // Channels share `count` lanes in runs of neighbours.
  [[nodiscard]] size_t channel_of(uint32_t lane, uint32_t count) const {
    return lane * plans.size() / count;
  }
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

// The ranks that some jobs' plans name, once each.
std::vector<int> peers_of(std::span<const Job> jobs);

// The two ends of a message get the same word: both call it a send and name no peer.
uint64_t identity_of(const Call& call, uint32_t number, Sequence sequence);

// The call as reports and other ranks get to see it: with a message's direction and peer, and with
// the size of the largest part, if all ranks must agree on that.
Signature summary_of(const Call& call, uint32_t number, Sequence sequence);

CallShape call_shape_of(const Call& call);

// Turns valid calls into jobs, and owns the plans that they point to. Not thread-safe.
class Planner {
 public:
  // `scheduler` must outlive the planner.
  Planner(int rank, Scheduler& scheduler, Sequence sequence = Sequence::kCpu)
      : rank_(rank), scheduler_(scheduler), sequence_(sequence) {}

  // `number` is a collective's place in its order, or a message's tag.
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
