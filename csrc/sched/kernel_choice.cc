#include "sched/kernel_choice.h"

#include <array>

namespace mycoll {
namespace {

// The transfer kernel never loops, so it needs a worker for every slice on every link.
bool fits_transfer_kernel(const PlanShape& shape, const Part& part, const ExecutorCaps& caps) {
  return part.protocol == Protocol::kLl && shape.peers <= static_cast<int>(kMostTransfers) &&
         part.slice_count() * shape.peers <= caps.lanes;
}

// The direct kernels move whole, aligned packs, and have one size for all parts. Only an all_reduce
// by LL can handle an incomplete last pack.
bool fits_direct_kernel(const PlanShape& shape, const KernelInputs& inputs) {
  const Part& part = inputs.longest_part;
  const bool may_be_ragged =
      part.protocol == Protocol::kLl &&
      (shape.kind == PlanShape::kOneShotAllReduce || shape.kind == PlanShape::kTwoShotAllReduce);
  return has_specialised_kernels(inputs.dtype, shape.peers + 1) && inputs.is_aligned &&
         (may_be_ragged || !inputs.has_ragged_parts) && part.bytes <= kMostBytesSpecialised;
}

// The serial kernel has a worker for every slice, and cannot decode.
bool fits_serial_kernel(const PlanShape& shape, const KernelInputs& inputs,
                        const ExecutorCaps& caps) {
  const Part& part = inputs.longest_part;
  return shape.is_serial && is_specialised(inputs.dtype) && part.slice_count() <= caps.lanes &&
         !may_be_coded(part, inputs.widening);
}

DirectShape direct_shape_for(PlanShape::Kind kind) {
  switch (kind) {
    case PlanShape::kOneShotAllReduce:
      return DirectShape::kOneShotAllReduce;
    case PlanShape::kTwoShotAllReduce:
      return DirectShape::kTwoShotAllReduce;
    case PlanShape::kReduceScatter:
      return DirectShape::kReduceScatter;
    default:
      return DirectShape::kExchange;
  }
}

}  // namespace

std::string_view name_of(const KernelChoice& kernel) {
  constexpr std::array<std::string_view, kDirectShapeCount> kDirectNames{
      "one-shot all_reduce", "two-shot all_reduce", "reduce_scatter", "exchange"};
  if (kernel.family == KernelChoice::kDirect)
    return kDirectNames.at(static_cast<size_t>(kernel.shape));
  if (kernel.family == KernelChoice::kSerial) return "serial";
  return kernel.family == KernelChoice::kTransfer ? "transfer" : "interpreter";
}

KernelChoice choose_kernel(const PlanShape& shape, const KernelInputs& inputs,
                           const ExecutorCaps& caps) {
  const Part& part = inputs.longest_part;
  if (!caps.specialises || inputs.channels > 1) return {};
  if (caps.crosses_network) {
    return {fits_serial_kernel(shape, inputs, caps) ? KernelChoice::kSerial
                                                    : KernelChoice::kInterpreter};
  }
  if (shape.kind == PlanShape::kGeneral || part.protocol == Protocol::kSimple ||
      threads_for_slice(part, shape.peers + 1) > kBlockThreads / kMaxWorkersPerBlock) {
    return {};
  }
  if (shape.kind == PlanShape::kTransfer) {
    return {fits_transfer_kernel(shape, part, caps) ? KernelChoice::kTransfer
                                                    : KernelChoice::kInterpreter};
  }
  if (!fits_direct_kernel(shape, inputs)) return {};
  return {KernelChoice::kDirect, direct_shape_for(shape.kind)};
}

}  // namespace mycoll
