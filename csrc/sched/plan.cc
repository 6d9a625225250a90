#include "sched/plan.h"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>

namespace mycoll {

bool Plan::carries_input(size_t stage, const Operand& operand) const {
  if (operand.kind != OperandKind::kPeer || operand.partial) return false;
  const Step& step = steps_of(stage)[operand.step];
  const std::span<const Operand> sources = sources_of(stage, step);
  const bool is_source = &operand <= &sources.back();
  return is_source ? step.folds : !step.folds && sources[0].kind == OperandKind::kInput;
}

PlanBuilder::PlanBuilder(int chunks) {
  plan_.chunks = chunks;
  plan_.stages.push_back({0, 0});
}

void PlanBuilder::copy(Operand source, const Operands& destinations) {
  add_step({source}, destinations, false);
}

void PlanBuilder::fold(const Operands& sources, const Operands& destinations) {
  add_step(sources, destinations, true);
}

void PlanBuilder::fold_part(int part, const Operands& sources, const Operands& destinations) {
  add_step(sources, destinations, true, input(part));
}

void PlanBuilder::next_stage() {
  if (plan_.stages.back().first_step == plan_.steps.size()) return;
  plan_.stages.push_back(
      {static_cast<uint32_t>(plan_.steps.size()), static_cast<uint32_t>(plan_.operands.size())});
}

Plan PlanBuilder::finish() {
  next_stage();
  return std::move(plan_);
}

void PlanBuilder::add_step(const Operands& sources, const Operands& destinations, bool folds,
                           std::optional<Operand> measure) {
  if (destinations.empty()) return;
  const Stage stage = plan_.stages.back();
  const auto next_operand = [&] {
    return static_cast<uint16_t>(plan_.operands.size() - stage.first_operand);
  };

  const uint16_t first = next_operand();
  std::optional<uint16_t> extent;
  const auto add = [&](Operand operand) {
    if (!extent && operand.kind != OperandKind::kPeer) extent = next_operand();
    operand.step = static_cast<uint16_t>(plan_.steps.size() - stage.first_step);
    plan_.has_partials |= operand.partial;
    plan_.operands.push_back(operand);
  };
  std::ranges::for_each(sources, add);
  std::ranges::for_each(destinations, add);
  if (!extent && measure) add(*measure);
  if (!extent) throw std::logic_error("a step has neither an input nor an output");
  plan_.steps.push_back({first, static_cast<uint16_t>(sources.size()),
                         static_cast<uint16_t>(destinations.size()), *extent, folds});
}

}  // namespace mycoll
