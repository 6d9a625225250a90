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

// Everything that a plan depends on, and so the key under which plans are cached. A plan does not
// depend on the call's size.
struct PlanRequest {
  Collective collective = Collective::kAllReduce;
  Algorithm algorithm = Algorithm::kOneShot;
  int rank = 0;
  int ranks = 1;
  int root = 0;  // For a send or a receive, the other rank.
  // Each rank scales its input by a factor that only it knows, so inputs travel as partials.
  bool scales_inputs = false;
  // Not owned. It must be set before a plan is made.
  const GroupTopology* topology = nullptr;
  // Which of the topology's rings to follow, for an algorithm that uses rings.
  int channel = 0;
  // Messages between hosts lose precision, so ranks that fold the same terms get different bits.
  // Each result must then be folded by one rank only.
  bool is_lossy = false;

  auto operator<=>(const PlanRequest&) const = default;

  [[nodiscard]] const Hosts& hosts() const { return topology->hosts(); }
  // The rank `distance` after `rank`, modulo the group's size. `distance` may be negative.
  [[nodiscard]] int ahead(int distance) const { return (rank + ranks + distance % ranks) % ranks; }
};

// One rank's share of a collective: a short loop of stages. Pass i of the loop handles slice i of
// every part, so one plan serves all sizes, and passes can be dealt out to independent lanes.
//
// Parts are numbered by rank in a buffer that has one for each rank, and by chunk in an in-place
// call's buffer. Any other buffer is the single part 0.
struct Plan {
  std::vector<Stage> stages;  // The last entry only marks the end.
  std::vector<Step> steps;
  std::vector<Operand> operands;
  Algorithm algorithm = Algorithm::kOneShot;
  PlanShape shape;
  int chunks = 1;  // Into how many parts the buffer of an in-place call is cut.
  // Whether any rank's plan for the call sends partials: unfinished sums in the wide type. If so,
  // all ranks must cut slices small enough to fit a slot when widened.
  bool has_partials = false;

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
  // Whether `operand`, an element of operands_of(stage), is a message with a rank's input as it is:
  // sent from the input, or received for a fold.
  [[nodiscard]] bool carries_input(size_t stage, const Operand& operand) const;
};

using Operands = std::vector<Operand>;

inline Operand input(int part) {
  return {OperandKind::kInput, false, static_cast<uint16_t>(part), 0};
}
inline Operand output(int part) {
  return {OperandKind::kOutput, false, static_cast<uint16_t>(part), 0};
}
// The link from or to `rank`, carrying data in the tensor's own type.
inline Operand peer(int rank) {
  return {OperandKind::kPeer, false, static_cast<uint16_t>(rank), 0};
}
// The link from or to `rank`, carrying an unfinished reduction in the wide type.
inline Operand partial(int rank) {
  return {OperandKind::kPeer, true, static_cast<uint16_t>(rank), 0};
}

// Builds a Plan step by step. A step takes its length from the first input or output among its
// operands, and so must have one, except in fold_part(). A step without destinations is dropped.
class PlanBuilder {
 public:
  // `chunks` is the number of parts into which an in-place call's buffer is cut.
  explicit PlanBuilder(int chunks = 1);

  // Adds a step that copies `source` to every destination.
  void copy(Operand source, const Operands& destinations);
  // Adds a step that reduces the sources, pairwise in the given order, into every destination. It
  // finishes the reduction and rounds the result, unless the destinations are partials.
  void fold(const Operands& sources, const Operands& destinations);
  // Adds a fold whose operands may all be peers. Such a step takes its length from input part
  // `part`.
  void fold_part(int part, const Operands& sources, const Operands& destinations);
  // Ends the current stage, unless it is empty. Later steps may depend on the earlier ones and use
  // their links again.
  void next_stage();
  // Sets Plan::has_partials. Needed where only some ranks' plans name partials, since all ranks
  // must slice alike.
  void expect_partials() { plan_.has_partials = true; }

  Plan finish();

 private:
  void add_step(const Operands& sources, const Operands& destinations, bool folds,
                std::optional<Operand> measure = std::nullopt);

  Plan plan_;
};

}  // namespace mycoll
