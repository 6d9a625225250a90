#include "engine/cpu_run.h"

#include <cstring>
#include <utility>

namespace mycoll {

CpuRun::CpuRun(Job job)
    : job_(std::move(job)),
      fold_(job_.dtype == Dtype::kOpaque ? nullptr : fold_function(job_.dtype)) {}

bool CpuRun::advance(CpuLane& lane) {
  const Plan& plan = *job_.plan;
  bool moved = false;
  for (; stage_ < plan.stage_count(); ++stage_, step_ = 0) {
    const std::span<const Step> steps = plan.steps_of(stage_);
    for (; step_ < steps.size(); ++step_) {
      const Step& step = steps[step_];
      const Part& part = job_.part_of(plan.operands_of(stage_)[step.extent]);
      if (!part.has_slice(slice_)) continue;
      const Signature signature = job_.signature.for_part(part.bytes);
      if (const std::optional<int> peer = blocker(lane, step, signature)) {
        if (!moved) watch_.stalled(lane.health, *peer, signature);
        return moved;
      }
      execute(lane, step, part.slice(slice_).bytes, signature);
      watch_.moved();
      moved = true;
    }
  }
  stage_ = 0;
  ++slice_;
  return true;
}

std::optional<int> CpuRun::blocker(CpuLane& lane, const Step& step,
                                   const Signature& signature) const {
  std::optional<int> first;
  // Every header is checked, so that a disagreement shows even while another peer is late.
  for (const Operand& source : job_.plan->sources_of(stage_, step)) {
    if (source.place != Place::kPeer) continue;
    const HostLink& link = lane.links[source.index];
    if (!link.has_arrived()) {
      first = first.value_or(source.index);
    } else if (link.incoming_signature() != signature) {
      lane.health.fail({Trouble::kMismatch, source.index, signature, link.incoming_signature()});
    }
  }
  if (first) return first;
  for (const Operand& target : job_.plan->destinations_of(stage_, step)) {
    if (target.place == Place::kPeer && !lane.links[target.index].can_send()) return target.index;
  }
  return std::nullopt;
}

void CpuRun::execute(CpuLane& lane, const Step& step, uint32_t bytes,
                     const Signature& signature) const {
  const std::span<const Operand> sources = job_.plan->sources_of(stage_, step);
  const std::span<const Operand> targets = job_.plan->destinations_of(stage_, step);
  const Reduction& reduction = job_.reduction;

  lane.sources.clear();
  for (const Operand& source : sources) {
    if (source.place == Place::kPeer) {
      lane.sources.push_back({lane.links[source.index].incoming_slot(), source.partial, false});
    } else {
      lane.sources.push_back(
          {job_.part_of(source).slice(slice_).data, false, reduction.op == ReduceOp::kPremulSum});
    }
  }
  lane.destinations.clear();
  for (const Operand& target : targets) {
    lane.destinations.push_back(target.place == Place::kPeer
                                    ? lane.links[target.index].outgoing_slot()
                                    : job_.part_of(target).slice(slice_).data);
  }

  // A result is folded into one destination, the output if there is one, and copied from there
  // while it is in the cache: one long stream at a time is faster than many short ones.
  const std::byte* result = lane.sources[0].data;
  size_t result_bytes = bytes;
  if (step.folds) {
    const size_t count = bytes / size_of(job_.dtype);
    fold_({lane.sources, lane.destinations.back(), targets[0].partial, count, reduction.op,
           reduction.factor, lane.health.roster().ranks});
    result = lane.destinations.back();
    if (targets[0].partial) result_bytes = count * wide_size_of(job_.dtype);
  }
  for (std::byte* destination : lane.destinations) {
    if (bytes > 0 && destination != result) std::memcpy(destination, result, result_bytes);
  }

  for (const Operand& target : targets) {
    if (target.place == Place::kPeer) lane.links[target.index].send(signature);
  }
  for (const Operand& source : sources) {
    if (source.place == Place::kPeer) lane.links[source.index].consume();
  }
}

}  // namespace mycoll
