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
  // Whatever its kind, the plan has one step in each stage, and fits the serial kernel's argument.
  bool is_serial = false;

  auto operator<=>(const PlanShape&) const = default;
};

// Whether every rank has a step that sends one part to all of at least two peers.
inline bool sends_a_part_to_all(const PlanShape& shape) {
  return shape.peers > 1 &&
         (shape.kind == PlanShape::kAllGather || shape.kind == PlanShape::kOneShotAllReduce ||
          shape.kind == PlanShape::kTwoShotAllReduce);
}

// Recognises the shape of `rank`'s plan from its steps alone, whatever the collective and the
// algorithm. Between two ranks, for example, a ring all_gather has the steps of the one-shot
// all_gather, and so gets the same kernel.
PlanShape shape_of(const Plan& plan, int rank, int ranks);

}  // namespace mycoll
