#include "engine/cpu/step.h"

#include <algorithm>
#include <array>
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
      fold_(step.folds ? fold : nullptr) {}

void CpuStep::swap_with_source() {
  if (fold_ == nullptr || targets_.size() != 1 || targets_[0].kind == OperandKind::kPeer ||
      std::ranges::any_of(sources_, &Operand::partial)) {
    return;
  }
  for (const Operand& source : sources_) {
    if (source.kind == OperandKind::kPeer && displaced_ == nullptr)
      displaced_ = lane_.swap_loan(lane_[source.index], {address_of(targets_[0]), bytes_});
  }
}

bool CpuStep::reclaim_targets() {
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
  if (fold_ == nullptr) {
    if (target.kind == OperandKind::kPeer) return {values_of(sources_[0]), bytes_};
    std::byte* output = address_of(target);
    copy({values_of(sources_[0], output), bytes_}, output);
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
  const Fold fold{lane_.sources,
                  result.data(),
                  target.partial,
                  bytes_ / size_of(job_.dtype),
                  reduction.op,
                  reduction.factor,
                  lane_.health.members().ranks};
  if (displaced_ != nullptr) {
    fold_and_displace(fold);
  } else {
    fold_(fold);
  }
  if (job_.coding.quantises_results && !target.partial) {
    quantise_in_place(format_for(target, true), result);
  }
  return result;
}

// Goes through the first-level cache, piece by piece. A loop of its own would be faster, but the
// compiler might order its operands otherwise, and two NaNs would then give other bits.
void CpuStep::fold_and_displace(Fold fold) {
  constexpr uint32_t kPieceBytes = 8 << 10;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init)
  alignas(64) std::array<std::byte, kPieceBytes> before;
  for (uint32_t at = 0; at < bytes_; at += kPieceBytes) {
    const uint32_t bytes = std::min(kPieceBytes, bytes_ - at);
    copy({fold.destination, bytes}, before.data());
    fold.count = bytes / size_of(job_.dtype);
    fold_(fold);
    copy({before.data(), bytes}, displaced_ + at);
    fold.destination += bytes;
    for (FoldSource& source : lane_.sources) source.data += bytes;
  }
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
