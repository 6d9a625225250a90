#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/collective.h"
#include "base/layout/step.h"
#include "sched/group_topology.h"
#include "sched/plan_shape.h"

namespace mycoll {

// Everything that a plan depends on. Sizes are not among it.
struct PlanRequest {
  Collective collective = Collective::kAllReduce;
  Algorithm algorithm = Algorithm::kOneShot;
  int rank = 0;
  int ranks = 1;
  int root = 0;  // For a send or a receive, the other rank.
  // Each rank scales its input by a factor that only it knows, so inputs travel as partials.
  bool scales_inputs = false;
  const GroupTopology* topology = nullptr;
  int channel = 0;

  auto operator<=>(const PlanRequest&) const = default;

  [[nodiscard]] const Hosts& hosts() const { return topology->hosts(); }
  // The rank `distance` places further round the group; `distance` may be negative.
  [[nodiscard]] int ahead(int distance) const { return (rank + ranks + distance % ranks) % ranks; }
};

// One rank's share of a collective: a short loop of stages. Pass i of the loop handles slice i of
// every part, so one plan serves all sizes, and passes can be dealt out to independent lanes.
//
// Buffers with a part for each rank are indexed by rank, all others by zero.
struct Plan {
  std::vector<Stage> stages;  // The last entry only marks the end.
  std::vector<Step> steps;
  std::vector<Operand> operands;
  Algorithm algorithm = Algorithm::kOneShot;
  PlanShape shape;
  int chunks = 1;             // Into how many parts the buffer of an in-place call is cut.
  bool has_partials = false;  // In any rank's plan: all must cut slices that fit when widened.

  [[nodiscard]] size_t stage_count() const { return stages.size() - 1; }
  [[nodiscard]] std::span<const Step> steps_of(size_t stage) const {
    return {steps.data() + stages[stage].first_step, steps.data() + stages[stage + 1].first_step};
  }
  [[nodiscard]] std::span<const Operand> operands_of(size_t stage) const {
    return {operands.data() + stages[stage].first_operand,
            operands.data() + stages[stage + 1].first_operand};
  }
  [[nodiscard]] std::span<const Operand> sources_of(size_t stage, const Step& step) const {
    return operands_of(stage).subspan(step.first_operand, step.sources);
  }
  [[nodiscard]] std::span<const Operand> destinations_of(size_t stage, const Step& step) const {
    return operands_of(stage).subspan(step.first_operand + step.sources, step.destinations);
  }
};

using Operands = std::vector<Operand>;

inline Operand input(int part) {
  return {OperandKind::kInput, false, static_cast<uint16_t>(part), 0};
}
inline Operand output(int part) {
  return {OperandKind::kOutput, false, static_cast<uint16_t>(part), 0};
}
inline Operand peer(int rank) {
  return {OperandKind::kPeer, false, static_cast<uint16_t>(rank), 0};
}
inline Operand partial(int rank) {
  return {OperandKind::kPeer, true, static_cast<uint16_t>(rank), 0};
}

class PlanBuilder {
 public:
  explicit PlanBuilder(int chunks = 1);

  // Each step needs an input or an output among its operands, to give it a length.
  void copy(Operand source, const Operands& destinations);
  // Finishes the reduction, unless the destinations are partials.
  void fold(const Operands& sources, const Operands& destinations);
  // For a step that may name only peers, and then takes its length from this part of the input.
  void fold_part(int part, const Operands& sources, const Operands& destinations);
  // Later steps may depend on the earlier ones and use their links again.
  void next_stage();
  // For an algorithm in which only some ranks see partials.
  void expect_partials() { plan_.has_partials = true; }

  Plan finish();

 private:
  void add_step(const Operands& sources, const Operands& destinations, bool folds,
                std::optional<Operand> measure = std::nullopt);

  Plan plan_;
};

}  // namespace mycoll
