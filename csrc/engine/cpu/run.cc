#include "engine/cpu/run.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "engine/cpu/step.h"

namespace mycoll {

CpuRun::CpuRun(Job job, uint64_t first_pass, uint32_t stride)
    : job_(std::move(job)),
      plan_(&job_.plans[job_.channel_of(first_pass, stride)]),
      fold_(job_.dtype == Dtype::kOpaque ? nullptr : fold_function(job_.dtype)),
      slice_(first_pass),
      stride_(stride) {}

bool CpuRun::advance(CpuLane& lane) {
  const uint64_t slice = slice_;
  const bool moved = slice_ < job_.slices && run_pass(lane, true);
  // The next pass's first messages carry this one's credit, which would otherwise take frames of
  // their own.
  if (slice_ != slice && slice_ < job_.slices && lane.links.crosses_network())
    run_pass(lane, false);
  is_done_ = slice_ >= job_.slices && (!lane.links.crosses_network() || await_dispatch(lane));
  return moved || is_done_;
}

bool CpuRun::await_dispatch(CpuLane& lane) {
  const bool is_reclaimed = lane.reclaim();  // First, so that any copying overlaps the sending.
  for (const Operand& operand : plan_->operands) {
    if (operand.kind != OperandKind::kPeer || lane[operand.index].has_dispatched()) continue;
    watch_.stalled(lane.health, operand.index, job_.awaited, is_awaited_);
    return false;
  }
  watch_.moved(lane.health);
  return is_reclaimed;
}

bool CpuRun::run_pass(CpuLane& lane, bool may_receive) {
  const Plan& plan = *plan_;
  bool moved = false;
  for (; stage_ < plan.stage_count(); ++stage_, step_ = 0) {
    const std::span<const Step> steps = plan.steps_of(stage_);
    for (; step_ < steps.size(); ++step_) {
      const Step& step = steps[step_];
      const Part& part = job_.part_of(plan.operands_of(stage_)[step.extent]);
      if (!part.has_slice(slice_)) continue;
      if (!may_receive &&
          std::ranges::count(plan.sources_of(stage_, step), OperandKind::kPeer, &Operand::kind) > 0)
        return moved;
      const Signature signature = job_.signature.for_part(part.bytes);
      if (const std::optional<int> peer = blocker(lane, step, signature)) {
        if (moved) return true;
        watch_.stalled(lane.health, *peer, job_.awaited, is_awaited_);
        // The last pass's loans would hold up the call's end, so this wait is used to end them.
        if (slice_ + stride_ >= job_.slices) std::ignore = lane.reclaim();
        return false;
      }
      CpuStep ready(lane, job_, plan, stage_, step, slice_, fold_);
      if (!ready.reclaim_targets()) return moved;  // No stall, since it depends on no peer.
      ready.run();
      watch_.moved(lane.health);
      moved = true;
    }
  }
  stage_ = 0;
  slice_ += stride_;
  return true;
}

std::optional<int> CpuRun::blocker(CpuLane& lane, const Step& step,
                                   const Signature& signature) const {
  std::optional<int> first;
  // Every header is checked, so that a disagreement shows even while another peer is late.
  for (const Operand& source : plan_->sources_of(stage_, step)) {
    if (source.kind != OperandKind::kPeer) continue;
    const Link& link = lane[source.index];
    if (!link.has_arrived()) {
      first = first.value_or(source.index);
    } else if (link.incoming_signature() != signature) {
      lane.health.fail({ErrorKind::kMismatch, source.index, signature, link.incoming_signature()});
    }
  }
  if (first) return first;
  for (const Operand& target : plan_->destinations_of(stage_, step)) {
    if (target.kind == OperandKind::kPeer && !lane[target.index].can_send()) return target.index;
  }
  return std::nullopt;
}

}  // namespace mycoll
