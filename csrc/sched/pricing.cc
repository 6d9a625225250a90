#include "sched/pricing.h"

#include "sched/algorithms.h"

namespace mycoll {
namespace {

// By PathKind. These are the figures that NCCL tunes itself by. A hop within one device is part of
// an executor's overheads.
constexpr std::array<double, kPathKinds> kSimpleLatencies{0, 3.4, 5.7, 5.7, 5.7, 14};
constexpr std::array<double, kPathKinds> kLlLatencies{0, 0.6, 1.0, 1.0, 1.0, 2.7};

bool is_specialised(const Question& question, const Choice& choice, int ranks) {
  return question.collective == Collective::kAllReduce && is_direct(choice.algorithm) &&
         !question.scales_inputs && has_specialised_all_reduce(question.dtype, ranks);
}

Overheads overheads_of(const Question& question, const Choice& choice, const Speeds& speeds,
                       int ranks) {
  if (choice.protocol == Protocol::kSimple) return speeds.simple;
  return is_specialised(question, choice, ranks) ? speeds.specialised : speeds.ll;
}

}  // namespace

PlanRequest request_for(const Question& question, Algorithm algorithm, const Wiring& wiring) {
  return {.collective = question.collective,
          .algorithm = algorithm,
          .ranks = wiring.hosts().ranks(),
          .scales_inputs = question.scales_inputs,
          .wiring = &wiring};
}

uint32_t widening_of(Dtype dtype, bool has_partials) {
  return has_partials ? static_cast<uint32_t>(wide_size_of(dtype) / size_of(dtype)) : 1;
}

Volume& Volume::operator+=(const Volume& other) {
  in_tensors += other.in_tensors;
  narrow_messages += other.narrow_messages;
  wide_messages += other.wide_messages;
  return *this;
}

Pricing::Pricing(const Question& question, const Choice& choice, const Policy& policy,
                 const Wiring& wiring, int chunks, bool has_partials)
    : widening_(widening_of(question.dtype, has_partials)),
      part_(slice_part(policy, choice.protocol, nullptr, chunk_bytes_of(question.bytes, chunks),
                       widening_)),
      slice_bytes_(static_cast<double>(question.bytes) / chunks / static_cast<double>(passes())),
      overheads_(overheads_of(question, choice, policy.speeds, wiring.hosts().ranks())),
      lane_bandwidth_(policy.speeds.lane_bandwidth),
      latencies_(choice.protocol == Protocol::kLl ? kLlLatencies : kSimpleLatencies) {}

double Pricing::bytes_in(const Volume& volume) const {
  const double with_flags = part_.protocol == Protocol::kLl ? 2 : 1;
  return slice_bytes_ * (volume.in_tensors +
                         with_flags * (volume.narrow_messages + widening_ * volume.wide_messages));
}

}  // namespace mycoll
