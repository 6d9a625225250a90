// What a group would do with a call, worked out without making the group.
#pragma once

#include <optional>
#include <vector>

#include "base/settings.h"
#include "sched/scheduler.h"

namespace mycoll {

// The topology of a group on `nodes` copies of a machine. If it has fewer GPUs than ranks, they are
// assigned round-robin.
GroupTopology topology_of(const Machine& machine, int nodes, int ranks_per_node, bool on_cuda,
                          bool has_p2p = true);

// The scheduler's candidates for a call, and the details of the one that it chooses.
struct Explanation {
  struct Outcome {
    Candidate candidate;
    // Empty if the group is too large to simulate quickly, if the candidate is ruled out, or if it
    // only differs from an earlier one in its number of channels.
    std::optional<double> simulated_microseconds;
  };
  // A peer of rank 0, and the path to it.
  struct PeerPath {
    int rank;
    PathKind kind;
    double bandwidth;  // GB/s of the path's narrowest resource. Zero within one device.
  };

  // The chosen candidate, which the members below describe, and then the others by estimated time.
  std::vector<Outcome> outcomes;
  std::vector<PeerPath> peers;  // The ranks that rank 0 exchanges data with.
  // Each channel's ring order within the first host. Empty unless the algorithm follows rings.
  std::vector<std::vector<int>> rings;
  size_t stages = 0;
  uint64_t passes = 0;
  uint32_t lanes = 0;

  Compression compression = Compression::kOff;  // The mode that applies to the call.
  // What all ranks together send to other hosts, and what is left of typical data after coding.
  double network_bytes = 0;
  double wire_bytes = 0;
};

// Works out what the scheduler would choose for a call, and why. A rooted call has rank 0 as its
// root, and a reduction is a sum. `bytes` is as in CallShape.
Explanation explain_call(Collective collective, Dtype dtype, uint64_t bytes,
                         const Settings& settings, GroupTopology topology, bool on_cuda);

}  // namespace mycoll
