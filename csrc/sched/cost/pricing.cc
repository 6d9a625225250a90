#include "sched/cost/pricing.h"

#include "sched/algorithms/algorithms.h"

namespace mycoll {
namespace {

// By Protocol and PathKind. These are the figures that NCCL tunes itself by. A hop within one
// device is part of an executor's overheads.
constexpr std::array<std::array<double, kPathKinds>, kProtocols.size()> kLatencies{
    {{0, 3.4, 5.7, 5.7, 5.7, 14}, {0, 0.6, 1.0, 1.0, 1.0, 2.7}, {0, 1.9, 2.5, 2.5, 2.5, 4.0}}};

// On the wire, for each byte of payload. By Protocol.
constexpr std::array<double, kProtocols.size()> kWireBytes{1, 2, 128.0 / 120};

// The plan reads it to send it, and again to sum it.
bool reads_input_once(const CallShape& call_shape, const Choice& choice, int ranks) {
  return call_shape.collective == Collective::kAllReduce &&
         choice.algorithm == Algorithm::kOneShot && choice.protocol != Protocol::kSimple &&
         is_specialised(call_shape, choice, ranks);
}

// Every slice for every receiver must have a worker.
bool is_transfer(const CallShape& call_shape, const Choice& choice, const ExecutorCaps& caps,
                 int ranks, uint64_t passes) {
  return call_shape.collective == Collective::kBroadcast &&
         choice.algorithm == Algorithm::kOneShot && choice.protocol == Protocol::kLl &&
         has_specialised_kernels(call_shape.dtype, ranks) && passes * (ranks - 1) <= caps.lanes;
}

Overheads overheads_of(const CallShape& call_shape, const Choice& choice, const ExecutorCaps& caps,
                       int ranks, uint64_t passes) {
  const Speeds& speeds = caps.speeds;
  if (choice.protocol == Protocol::kSimple) return speeds.simple;
  if (is_transfer(call_shape, choice, caps, ranks, passes)) return speeds.transfers;
  if (!is_specialised(call_shape, choice, ranks)) return speeds.ll;
  Overheads overheads =
      choice.protocol == Protocol::kLl ? speeds.specialised_ll : speeds.specialised_ll128;
  if (widening_of(call_shape.dtype, reduces(call_shape.collective)) > 1)
    overheads.call += overheads.conversions;
  return overheads;
}

}  // namespace

bool is_specialised(const CallShape& call_shape, const Choice& choice, int ranks) {
  const bool is_all_reduce = call_shape.collective == Collective::kAllReduce;
  const bool has_shape = is_all_reduce || call_shape.collective == Collective::kAllGather ||
                         call_shape.collective == Collective::kReduceScatter;
  const bool may_be_ragged = is_all_reduce && choice.protocol == Protocol::kLl;
  return has_shape && descriptor_of(choice.algorithm).connects_all_pairs &&
         !call_shape.scales_inputs && (may_be_ragged || !call_shape.has_ragged_parts) &&
         call_shape.bytes <= kMostBytesSpecialised &&
         has_specialised_kernels(call_shape.dtype, ranks);
}

PlanRequest request_for(const CallShape& call_shape, Algorithm algorithm,
                        const GroupTopology& topology) {
  return {.collective = call_shape.collective,
          .algorithm = algorithm,
          .ranks = topology.hosts().ranks(),
          .scales_inputs = call_shape.scales_inputs,
          .topology = &topology};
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

Pricing::Pricing(const CallShape& call_shape, const Choice& choice, const ExecutorCaps& caps,
                 const GroupTopology& topology, int chunks, bool has_partials)
    : widening_(widening_of(call_shape.dtype, has_partials)),
      part_(slice_part(caps, choice.protocol, nullptr, chunk_bytes_of(call_shape.bytes, chunks),
                       widening_)),
      slice_bytes_(static_cast<double>(call_shape.bytes) / chunks / static_cast<double>(passes())),
      tensor_share_(reads_input_once(call_shape, choice, topology.hosts().ranks()) ? 2.0 / 3 : 1),
      overheads_(overheads_of(call_shape, choice, caps, topology.hosts().ranks(), passes())),
      lane_bandwidth_(caps.speeds.lane_bandwidth),
      latencies_(kLatencies.at(static_cast<size_t>(choice.protocol))) {}

double Pricing::bytes_in(const Volume& volume) const {
  const double with_flags = kWireBytes.at(static_cast<size_t>(part_.protocol));
  return slice_bytes_ * (tensor_share_ * volume.in_tensors +
                         with_flags * (volume.narrow_messages + widening_ * volume.wide_messages));
}

double Pricing::bytes_on(const Resource& resource, const Volume& volume) const {
  if (resource.kind != Resource::kMemory || part_.protocol != Protocol::kLl128)
    return bytes_in(volume);
  constexpr double kCachedCost = 0.75;  // Its slots are small enough to stay in the cache.
  return bytes_in({volume.in_tensors, kCachedCost * volume.narrow_messages});
}

}  // namespace mycoll
