#include "engine/cpu/run.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace mycoll {
namespace {

void copy(std::span<const std::byte> from, std::byte* to) {
  if (!from.empty() && from.data() != to) std::memcpy(to, from.data(), from.size());
}

}  // namespace

CpuRun::CpuRun(Job job, uint64_t first_pass, uint32_t stride)
    : job_(std::move(job)),
      plan_(&job_.plans[job_.channel_of(first_pass, stride)]),
      fold_(job_.dtype == Dtype::kOpaque ? nullptr : fold_function(job_.dtype)),
      slice_(first_pass),
      stride_(stride) {}

bool CpuRun::advance(CpuLane& lane) {
  const bool moved = slice_ < job_.slices && run_pass(lane);
  is_done_ = slice_ >= job_.slices && (!lane.links.crosses_network() || await_dispatch(lane));
  return moved || is_done_;
}

bool CpuRun::await_dispatch(CpuLane& lane) {
  for (const Operand& operand : plan_->operands) {
    if (operand.kind != OperandKind::kPeer || lane[operand.index].has_dispatched()) continue;
    watch_.stalled(lane.health, operand.index, job_.awaited);
    return false;
  }
  watch_.moved(lane.health);
  return true;
}

bool CpuRun::run_pass(CpuLane& lane) {
  const Plan& plan = *plan_;
  bool moved = false;
  for (; stage_ < plan.stage_count(); ++stage_, step_ = 0) {
    const std::span<const Step> steps = plan.steps_of(stage_);
    for (; step_ < steps.size(); ++step_) {
      const Step& step = steps[step_];
      const Part& part = job_.part_of(plan.operands_of(stage_)[step.extent]);
      if (!part.has_slice(slice_)) continue;
      const Signature signature = job_.signature.for_part(part.bytes);
      if (const std::optional<int> peer = blocker(lane, step, signature)) {
        if (!moved) watch_.stalled(lane.health, *peer, job_.awaited);
        return moved;
      }
      execute(lane, step, part.slice(slice_).bytes, signature);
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

void CpuRun::execute(CpuLane& lane, const Step& step, uint32_t bytes,
                     const Signature& signature) const {
  const std::span<const Operand> sources = plan_->sources_of(stage_, step);
  const std::span<const Operand> targets = plan_->destinations_of(stage_, step);
  const auto consume_sources = [&] {
    for (const Operand& source : sources) {
      if (source.kind == OperandKind::kPeer) lane[source.index].consume();
    }
  };

  // The result goes to one destination, the output if there is one, and is copied from there while
  // it is in the cache. The sources' slots can then be consumed first, so that a shared-memory link
  // reuses them, still cached, for those copies.
  const auto output = std::ranges::find(targets, OperandKind::kOutput, &Operand::kind);
  const Operand& first = output != targets.end() ? *output : targets.front();
  const std::span<const std::byte> result = produce(lane, step, first, bytes);
  if (first.kind != OperandKind::kPeer) consume_sources();
  for (const Operand& target : targets) {
    if (&target == &first) continue;
    if (target.kind == OperandKind::kPeer) {
      lane[target.index].send(signature, result);
    } else {
      copy(result, address_of(lane, target));
    }
  }
  if (first.kind == OperandKind::kPeer) {
    lane[first.index].send(signature, result);
    consume_sources();
  }
}

std::span<const std::byte> CpuRun::produce(CpuLane& lane, const Step& step, const Operand& target,
                                           uint32_t bytes) const {
  const Reduction& reduction = job_.reduction;
  lane.sources.clear();
  for (const Operand& source : plan_->sources_of(stage_, step)) {
    if (source.kind == OperandKind::kPeer) {
      lane.sources.push_back({lane[source.index].incoming_slot(), source.partial, false});
    } else {
      lane.sources.push_back(
          {address_of(lane, source), false, reduction.op == ReduceOp::kPremulSum});
    }
  }

  if (!step.folds && target.kind == OperandKind::kPeer) return {lane.sources[0].data, bytes};
  std::byte* destination = address_of(lane, target);
  if (!step.folds) {
    copy({lane.sources[0].data, bytes}, destination);
    return {destination, bytes};
  }
  const size_t count = bytes / size_of(job_.dtype);
  fold_({lane.sources, destination, target.partial, count, reduction.op, reduction.factor,
         lane.health.members().ranks});
  return {destination, target.partial ? count * wide_size_of(job_.dtype) : bytes};
}

std::byte* CpuRun::address_of(CpuLane& lane, const Operand& target) const {
  return target.kind == OperandKind::kPeer ? lane[target.index].outgoing_slot()
                                           : job_.part_of(target).slice(slice_).data;
}

}  // namespace mycoll
