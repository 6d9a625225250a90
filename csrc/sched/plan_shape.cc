#include "sched/plan_shape.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <vector>

#include "base/layout/launch.h"
#include "sched/plan.h"

namespace mycoll {
namespace {

// The canonical form of a plan leaves out what affects neither its messages nor its results: the
// order of a stage's steps, and of a step's destinations. It keeps the order of a fold's sources,
// which decides the rounding.
using OperandKey = std::pair<OperandKind, int>;
using CanonicalStep = std::tuple<bool, std::vector<OperandKey>, std::set<OperandKey>>;
using CanonicalPlan = std::vector<std::multiset<CanonicalStep>>;

CanonicalPlan canonical_form(const Plan& plan) {
  CanonicalPlan stages(plan.stage_count());
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    for (const Step& step : plan.steps_of(stage)) {
      std::vector<OperandKey> sources;
      std::set<OperandKey> destinations;
      for (const Operand& source : plan.sources_of(stage, step))
        sources.emplace_back(source.kind, source.index);
      for (const Operand& target : plan.destinations_of(stage, step))
        destinations.emplace(target.kind, target.index);
      stages[stage].emplace(step.folds, std::move(sources), std::move(destinations));
    }
  }
  return stages;
}

bool are_equivalent(const Plan& a, const Plan& b) {
  return a.chunks == b.chunks && a.operands.size() == b.operands.size() &&
         canonical_form(a) == canonical_form(b);
}

// Writes down, as a plan, what a direct kernel does on one rank. The kernels send each rank a part
// of the input. Then they either store what they receive, or fold it in the order of the ranks; the
// two-shot kernel goes on to exchange the sums.
Plan plan_of_kernel(PlanShape::Kind kind, int rank, int ranks) {
  const bool sends_one_part = kind == PlanShape::kOneShotAllReduce || kind == PlanShape::kAllGather;
  const bool folds = kind != PlanShape::kAllGather && kind != PlanShape::kAllToAll;
  const bool is_two_shot = kind == PlanShape::kTwoShotAllReduce;
  const Operand own_input = input(sends_one_part ? 0 : rank);

  Operands peers;
  Operands contributions;
  for (int other = 0; other < ranks; ++other) {
    if (other != rank) peers.push_back(peer(other));
    contributions.push_back(other == rank ? own_input : peer(other));
  }
  Operands peers_and_own_part = peers;
  peers_and_own_part.push_back(output(rank));

  PlanBuilder plan(is_two_shot ? ranks : 1);
  if (sends_one_part) {
    plan.copy(own_input, folds ? peers : peers_and_own_part);
  } else {
    for (const Operand& receiver : peers) plan.copy(input(receiver.index), {receiver});
    if (!folds) plan.copy(own_input, {output(rank)});
  }
  plan.next_stage();
  if (folds) plan.fold(contributions, is_two_shot ? peers_and_own_part : Operands{output(0)});
  plan.next_stage();
  if (!folds || is_two_shot) {
    for (const Operand& sender : peers) plan.copy(sender, {output(sender.index)});
  }
  return plan.finish();
}

PlanShape shape_of_single_step(const Plan& plan) {
  const Step& step = plan.steps.front();
  if (step.folds) return {};
  const auto is_peer = [](const Operand& operand) { return operand.kind == OperandKind::kPeer; };
  const std::span<const Operand> targets = plan.destinations_of(0, step);
  const bool is_transfer = is_peer(plan.sources_of(0, step).front())
                               ? targets.size() == 1 && !is_peer(targets.front())
                               : std::ranges::all_of(targets, is_peer);
  return is_transfer ? PlanShape{PlanShape::kTransfer, step.destinations} : PlanShape{};
}

bool is_serial(const Plan& plan) {
  if (plan.steps.size() != plan.stage_count() || plan.steps.size() > kMostSerialSteps) return false;
  std::set<int> peers;
  const auto count_tensors = [&](std::span<const Operand> operands) {
    int tensors = 0;
    for (const Operand& operand : operands) {
      if (operand.kind == OperandKind::kPeer) peers.insert(operand.index);
      tensors += operand.kind == OperandKind::kPeer ? 0 : 1;
    }
    return tensors;
  };
  for (size_t stage = 0; stage < plan.stage_count(); ++stage) {
    if (count_tensors(plan.sources_of(stage, plan.steps[stage])) > 1 ||
        count_tensors(plan.destinations_of(stage, plan.steps[stage])) > 1) {
      return false;
    }
  }
  return !peers.empty() && peers.size() <= kMostSerialLinks;
}

PlanShape pattern_of(const Plan& plan, int rank, int ranks) {
  if (plan.steps.size() == 1) return shape_of_single_step(plan);
  if (ranks < 2 || ranks > kMostRanksSpecialised || plan.has_partials) return {};

  for (const PlanShape::Kind kind :
       {PlanShape::kOneShotAllReduce, PlanShape::kTwoShotAllReduce, PlanShape::kReduceScatter,
        PlanShape::kAllGather, PlanShape::kAllToAll}) {
    if (are_equivalent(plan_of_kernel(kind, rank, ranks), plan)) return {kind, ranks - 1};
  }
  return {};
}

}  // namespace

PlanShape shape_of(const Plan& plan, int rank, int ranks) {
  PlanShape shape = pattern_of(plan, rank, ranks);
  shape.is_serial = is_serial(plan);
  return shape;
}

}  // namespace mycoll
