#pragma once

#include <map>
#include <vector>

#include "base/part.h"
#include "base/signature.h"
#include "engine/call.h"
#include "sched/scheduler.h"

namespace mycoll {

// A call made ready for an executor.
struct Job {
  const Plan* plan = nullptr;
  Signature signature{};
  Dtype dtype = Dtype::kOpaque;  // Of the folds; opaque if there are none.
  Reduction reduction;
  std::vector<Part> parts;  // The inputs, then the outputs, unless those are the same.
  size_t first_output = 0;
  uint64_t slices = 1;  // Of the longest part.
  // For a kernel: pass i runs on lane (first_lane + i) % lanes.
  uint32_t lanes = 1;
  uint32_t first_lane = 0;

  [[nodiscard]] const Part& part_of(const Operand& operand) const {
    return parts[(operand.place == Place::kInput ? 0 : first_output) + operand.index];
  }
  [[nodiscard]] uint64_t total_bytes() const {
    uint64_t bytes = 0;
    for (const Part& part : parts) bytes += part.bytes;
    return bytes;
  }
};

// The two ends of a message get the same word: both call it a send and name no peer.
uint64_t identity_of(const Call& call, uint32_t number);

PlanRequest plan_request_for(const Call& call, const Roster& roster, const Policy& policy);

// Turns valid calls into jobs, and owns the plans that they point to. Not thread-safe.
class Planner {
 public:
  Planner(const Roster& roster, const Policy& policy)
      : roster_{roster.rank, roster.ranks, {}}, policy_(policy) {}

  // `number` is a collective's place in the group's sequence, or a message's tag.
  Job prepare(const Call& call, uint32_t number);

 private:
  const Plan& plan_for(const Call& call);

  Roster roster_;
  Policy policy_;
  std::map<PlanRequest, Plan> plans_;
};

}  // namespace mycoll
