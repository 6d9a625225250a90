// What a group would do with a call, worked out without making the group.
#pragma once

#include <optional>
#include <vector>

#include "base/settings.h"
#include "sched/scheduler.h"

namespace mycoll {

// For so many copies of a machine. Where it has fewer GPUs than ranks, they share them in turn.
GroupTopology topology_of(const Machine& machine, int nodes, int ranks_per_node, bool on_cuda);

struct Explanation {
  struct Outcome {
    Candidate candidate;
    std::optional<double> simulated_microseconds;  // Where that is quick to find.
  };
  struct Contact {
    int rank;
    PathKind kind;
    double bandwidth;  // Zero within one device.
  };

  std::vector<Outcome> outcomes;  // The chosen one, which the rest is about, and then by time.
  std::vector<Contact> peers;     // Of rank 0.
  std::vector<std::vector<int>> rings;  // Through the first host.
  size_t stages = 0;
  uint64_t passes = 0;
  uint32_t lanes = 0;
};

// A rooted call has rank 0 as its root.
Explanation explain_call(const CallShape& call_shape, const Settings& settings,
                         GroupTopology topology, bool on_cuda);

}  // namespace mycoll
