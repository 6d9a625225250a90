#pragma once

#include <compare>
#include <cstdint>

namespace mycoll {

struct Plan;

// A pattern of steps that the GPU can run without interpreting the plan.
struct PlanShape {
  enum Kind : uint8_t {
    kGeneral,  // Any plan that is none of the following.
    kOneShotAllReduce,
    kTwoShotAllReduce,
    kReduceScatter,
    kAllGather,
    kAllToAll,
    kTransfer,  // A single copy: from the input to some peers, or from one peer to the output.
  };

  Kind kind = kGeneral;
  int peers = 0;  // How many ranks the plan exchanges data with. Zero for kGeneral.

  auto operator<=>(const PlanShape&) const = default;
};

// Recognises the shape of `rank`'s plan from its steps alone. The collective and the algorithm play
// no part: between two ranks, a ring's all_gather is the direct one, and gets the same kernel.
PlanShape shape_of(const Plan& plan, int rank, int ranks);

}  // namespace mycoll
