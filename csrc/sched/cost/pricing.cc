#include "sched/cost/pricing.h"

#include <algorithm>
#include <limits>

namespace mycoll {
namespace {

// The latency of one hop in microseconds, by Protocol and PathKind, from NCCL's tuning constants. A
// hop within one device is counted in the executor's overheads instead. The network always carries
// Simple.
constexpr std::array<std::array<double, kPathKinds>, kProtocols.size()> kLatencies{
    {{0, 3.4, 5.7, 5.7, 5.7, 14}, {0, 0.6, 1.0, 1.0, 1.0, 14}, {0, 1.9, 2.5, 2.5, 2.5, 14}}};

// Bytes on the wire for each byte of payload, by Protocol.
constexpr std::array<double, kProtocols.size()> kWireBytes{1, 2, 128.0 / 120};

// A plan for one-shot all_reduce reads the input to send it, reads it again to sum it, and writes
// the output. The direct kernel keeps the input in registers, and so saves one access in three.
constexpr KernelChoice kOneShotKernel{KernelChoice::kDirect, DirectShape::kOneShotAllReduce};
constexpr double kOneShotTensorShare = 2.0 / 3;

// The kernel that all the summarised plans would use, or the interpreter if they differ.
KernelChoice common_kernel(const PlanSummary& plans, const KernelInputs& inputs,
                           const ExecutorCaps& caps) {
  const KernelChoice first = choose_kernel(*plans.shapes.begin(), inputs, caps);
  const bool is_common = std::ranges::all_of(plans.shapes, [&](const PlanShape& shape) {
    return choose_kernel(shape, inputs, caps) == first;
  });
  return is_common ? first : KernelChoice{};
}

Overheads overheads_of(const KernelChoice& kernel, Protocol protocol, Dtype dtype,
                       const Speeds& speeds) {
  if (kernel.family == KernelChoice::kSerial)
    return protocol == Protocol::kSimple ? speeds.serial_simple : speeds.serial_ll;
  if (protocol == Protocol::kSimple) return speeds.simple;
  if (kernel.family == KernelChoice::kInterpreter) return speeds.ll;
  if (kernel.family == KernelChoice::kTransfer) return speeds.transfers;
  Overheads overheads = protocol == Protocol::kLl ? speeds.direct_ll : speeds.direct_ll128;
  if (wide_size_of(dtype) > size_of(dtype)) overheads.call += overheads.conversions;
  return overheads;
}

}  // namespace

PlanRequest request_for(const CallShape& call_shape, Algorithm algorithm,
                        const GroupTopology& topology) {
  return {.collective = call_shape.collective,
          .algorithm = algorithm,
          .ranks = topology.hosts().ranks(),
          .scales_inputs = call_shape.scales_inputs,
          .topology = &topology,
          .is_lossy = is_lossy(call_shape.compression) && topology.hosts().count() > 1};
}

uint32_t widening_of(Dtype dtype, bool has_partials) {
  return has_partials ? static_cast<uint32_t>(wide_size_of(dtype) / size_of(dtype)) : 1;
}

Volume& Volume::operator+=(const Volume& other) {
  in_tensors += other.in_tensors;
  narrow_messages += other.narrow_messages;
  wide_messages += other.wide_messages;
  input_messages += other.input_messages;
  return *this;
}

void PlanSummary::add(const Plan& plan) {
  chunks = plan.chunks;
  has_partials |= plan.has_partials;
  shapes.insert(plan.shape);
}

Pricing::Pricing(const CallShape& call_shape, const Choice& choice, const ExecutorCaps& caps,
                 const PlanSummary& plans)
    : widening_(widening_of(call_shape.dtype, plans.has_partials)),
      part_(slice_part(caps, choice.protocol, nullptr,
                       chunk_bytes_of(call_shape.bytes, plans.chunks), widening_)),
      kernel_(common_kernel(
          plans, {call_shape.dtype, part_, widening_, choice.channels, call_shape.has_ragged_parts},
          caps)),
      slice_bytes_(static_cast<double>(call_shape.bytes) / plans.chunks /
                   static_cast<double>(passes())),
      tensor_share_(kernel_ == kOneShotKernel ? kOneShotTensorShare : 1),
      overheads_(overheads_of(kernel_, choice.protocol, call_shape.dtype, caps.speeds)),
      lane_bandwidth_(caps.speeds.lane_bandwidth),
      coded_sizes_(is_lossy(call_shape.compression) || part_.bytes >= caps.least_coded_part
                       ? CodedSizes::of(call_shape.dtype, call_shape.compression)
                       : CodedSizes()),
      codes_below_(is_lossy(call_shape.compression) ? std::numeric_limits<double>::infinity()
                                                    : caps.codes_below),
      latencies_(kLatencies.at(static_cast<size_t>(choice.protocol))) {}

double Pricing::bytes_in(const Volume& volume) const {
  const double with_flags = kWireBytes.at(static_cast<size_t>(part_.protocol));
  return slice_bytes_ * (tensor_share_ * volume.in_tensors +
                         with_flags * (volume.narrow_messages + widening_ * volume.wide_messages));
}

double Pricing::coded_bytes_in(const Volume& volume, const CodedSizes& sizes) const {
  return slice_bytes_ * (sizes.input * volume.input_messages +
                         sizes.result * (volume.narrow_messages - volume.input_messages) +
                         sizes.partial * widening_ * volume.wide_messages);
}

double Pricing::bytes_on(const Resource& resource, const Volume& volume) const {
  // A network that is reached by TCP is taken to be slow, whatever its NIC claims.
  if (resource.kind == Resource::kTcpStack ||
      (resource.kind == Resource::kNic && resource.bandwidth < codes_below_)) {
    return coded_bytes_in(volume, coded_sizes_);
  }
  if (resource.kind == Resource::kNic) return coded_bytes_in(volume, CodedSizes());  // No flags.
  if (resource.kind != Resource::kMemory || part_.protocol != Protocol::kLl128)
    return bytes_in(volume);
  constexpr double kCachedCost = 0.75;  // LL128's slots are small enough to stay in the cache.
  return bytes_in({volume.in_tensors, kCachedCost * volume.narrow_messages});
}

}  // namespace mycoll
