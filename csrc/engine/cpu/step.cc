#include "engine/cpu/step.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/codec.h"

namespace mycoll {
namespace {

void copy(std::span<const std::byte> from, std::byte* to) {
  if (!from.empty() && from.data() != to) std::memcpy(to, from.data(), from.size());
}

}  // namespace

CpuStep::CpuStep(CpuLane& lane, const Job& job, const Plan& plan, size_t stage, const Step& step,
                 uint64_t slice, FoldFunction fold)
    : lane_(lane),
      job_(job),
      plan_(plan),
      sources_(plan.sources_of(stage, step)),
      targets_(plan.destinations_of(stage, step)),
      extent_(job.part_of(plan.operands_of(stage)[step.extent])),
      slice_(slice),
      bytes_(extent_.slice(slice).bytes),
      fold_(step.folds ? fold : nullptr),
      is_common_fold_(step.folds && plan.shape.kind == PlanShape::kOneShotAllReduce) {}

bool CpuStep::reclaim_targets() {
  if (is_common_fold_) return true;  // The result can stand in for the input that it overwrites.
  return std::ranges::all_of(targets_, [&](const Operand& target) {
    return target.kind == OperandKind::kPeer || lane_.reclaim({address_of(target), bytes_});
  });
}

void CpuStep::run() {
  const auto consume_sources = [&] {
    for (const Operand& source : sources_) {
      if (source.kind == OperandKind::kPeer) lane_[source.index].consume();
    }
  };

  // The result goes to one destination, the output if there is one, and is copied from there while
  // it is in the cache. The sources' slots can then be consumed first, so that a shared-memory link
  // reuses them, still cached, for those copies.
  const auto output = std::ranges::find(targets_, OperandKind::kOutput, &Operand::kind);
  const Operand& first = output != targets_.end() ? *output : targets_.front();
  const std::span<const std::byte> result = produce(first);
  if (is_common_fold_) lane_.replace_by_result(result);
  const bool is_in_tensor = first.kind != OperandKind::kPeer ||
                            (fold_ == nullptr && sources_[0].kind != OperandKind::kPeer);
  if (first.kind != OperandKind::kPeer) consume_sources();
  for (const Operand& target : targets_) {
    if (&target == &first) continue;
    if (target.kind == OperandKind::kPeer) {
      send(target, result, is_in_tensor);
    } else {
      copy(result, address_of(target));
    }
  }
  if (first.kind == OperandKind::kPeer) {
    send(first, result, is_in_tensor);
    consume_sources();
  }
}

std::span<const std::byte> CpuStep::produce(const Operand& target) {
  if (const Operand* source = finished_source()) {
    if (target.kind == OperandKind::kPeer) return {values_of(*source), bytes_};
    std::byte* output = address_of(target);
    copy({values_of(*source, output), bytes_}, output);
    return {output, bytes_};
  }

  const Reduction& reduction = job_.reduction;
  lane_.sources.clear();
  for (const Operand& source : sources_) {
    const bool is_scaled =
        source.kind != OperandKind::kPeer && reduction.op == ReduceOp::kPremulSum;
    lane_.sources.push_back({values_of(source), source.partial, is_scaled});
  }
  const std::span<std::byte> result =
      link_to_code_for(target) != nullptr
          ? lane_.plain_values(sources_.size(), plain_bytes_of(target))
          : std::span(address_of(target), plain_bytes_of(target));
  fold_({lane_.sources, result.data(), target.partial, bytes_ / size_of(job_.dtype), reduction.op,
         reduction.factor, lane_.health.members().ranks});
  if (job_.coding.quantises_results && !target.partial) {
    quantise_in_place(format_for(target, true), result);
  }
  return result;
}

const Operand* CpuStep::finished_source() const {
  for (const Operand& source : sources_) {
    if (source.kind != OperandKind::kPeer || !lane_[source.index].is_incoming_result()) continue;
    if (!is_common_fold_) {
      lane_.health.fail(
          concat(lane_.health.members().name(source.index), " sent a result where none is due"));
    }
    return &source;
  }
  return fold_ == nullptr ? sources_.data() : nullptr;
}

const std::byte* CpuStep::values_of(const Operand& source, std::byte* room) {
  if (source.kind != OperandKind::kPeer) return address_of(source);
  Link& link = lane_[source.index];
  const CodingLink* coding = link.coding();
  const uint32_t coded_bytes = coding != nullptr ? coding->incoming_coded_bytes() : 0;
  if (coded_bytes == 0) return link.incoming_slot();

  const uint32_t bytes = plain_bytes_of(source);
  if (room == nullptr) room = lane_.plain_values(&source - sources_.data(), bytes).data();
  if (!job_.coding.applies_to(bytes) ||
      !decode(format_for(source, coding->profile().crosses_network),
              {link.incoming_slot(), coded_bytes}, {room, bytes})) {
    lane_.health.fail({ErrorKind::kMalformed, source.index, job_.awaited.summary, {}});
  }
  return room;
}

void CpuStep::send(const Operand& target, std::span<const std::byte> result, bool is_in_tensor) {
  Link& link = lane_[target.index];
  const Signature signature = job_.signature.for_part(extent_.bytes);
  // A result that was built in the slot stays plain, even if the link has just turned out slow.
  CodingLink* coding = link_to_code_for(target);
  if (coding != nullptr && result.data() != link.outgoing_slot()) {
    const SliceFormat format = format_for(target, coding->profile().crosses_network);
    const PayloadSize size{static_cast<uint32_t>(result.size()),
                           encode(format, result, link.outgoing_slot())};
    if (size.coded != 0) return coding->send_coded(signature, size);
  }
  if (is_in_tensor) return lane_.lend(link, signature, result);
  link.send(signature, result);
}

CodingLink* CpuStep::link_to_code_for(const Operand& target) const {
  CodingLink* link = target.kind == OperandKind::kPeer ? lane_[target.index].coding() : nullptr;
  const bool is_wanted =
      link != nullptr &&
      job_.coding.is_wanted(link->profile(), target.partial, plain_bytes_of(target), extent_.bytes);
  return is_wanted ? link : nullptr;
}

SliceFormat CpuStep::format_for(const Operand& operand, bool crosses_network) const {
  const auto position = static_cast<uint32_t>(&operand - plan_.operands.data());
  return job_.coding.format_for(crosses_network, operand.partial,
                                scramble(scramble(slice_) + position));
}

uint32_t CpuStep::plain_bytes_of(const Operand& operand) const {
  return bytes_ * widening_of(job_.dtype, operand.partial);
}

std::byte* CpuStep::address_of(const Operand& target) const {
  return target.kind == OperandKind::kPeer ? lane_[target.index].outgoing_slot()
                                           : job_.part_of(target).slice(slice_).data;
}

}  // namespace mycoll
