#include "engine/cuda/zero_copy/launch.h"

#include <algorithm>

namespace mycoll {
namespace {

// The one span that `spans` form together. Empty unless they are equal in size, aligned and
// adjacent.
std::optional<Span> joined(const std::vector<Span>& spans) {
  const Span& first = spans.front();
  for (size_t i = 0; i < spans.size(); ++i) {
    const Span& span = spans[i];
    if (span.bytes != first.bytes || span.data != first.data + i * first.bytes ||
        !is_pack_aligned(span.data)) {
      return std::nullopt;
    }
  }
  return Span{first.data, spans.size() * first.bytes};
}

}  // namespace

std::optional<Span> zero_copy_buffer_of(const Call& call, const Job& job, int ranks) {
  if (!has_specialised_kernels(job.dtype, ranks) || job.plans.size() > 1) return std::nullopt;
  switch (job.plan().shape.kind) {
    case PlanShape::kOneShotAllReduce:
    case PlanShape::kTwoShotAllReduce:
      return call.inputs.empty() ? joined(call.outputs) : std::nullopt;
    case PlanShape::kAllGather:
      return is_pack_aligned(call.inputs[0].data) ? joined(call.outputs) : std::nullopt;
    case PlanShape::kReduceScatter:
      return is_pack_aligned(call.outputs[0].data) ? joined(call.inputs) : std::nullopt;
    default:
      return std::nullopt;
  }
}

LaunchConfig build_zero_copy(ZeroCopyLaunch& launch, const Call& call, const Job& job, int rank,
                             std::span<const Peer> peers, const GridLimits& limits) {
  const int ranks = static_cast<int>(peers.size());
  const bool is_scattered = call.collective == Collective::kReduceScatter;
  const Span& first = is_scattered ? call.inputs[0] : call.outputs[0];
  launch.offer.signature = job.signature.for_part(first.bytes);
  launch.buffer = first.data;
  launch.source = call.collective == Collective::kAllGather ? call.inputs[0].data : nullptr;
  launch.target = is_scattered ? call.outputs[0].data : nullptr;
  launch.part_at = rank * first.bytes;
  launch.part_bytes = first.bytes;
  if (call.collective == Collective::kAllReduce) {
    const uint64_t stride = chunk_bytes_of(first.bytes, ranks);
    launch.part_at = std::min(rank * stride, first.bytes);
    launch.part_bytes = std::min(stride, first.bytes - launch.part_at);
  }
  launch.rank = rank;
  for (int peer = 0; peer < ranks; ++peer) launch.peers[peer] = peers[peer].memory;
  return {limits.blocks, 1, limits.block_threads(), &launch, sizeof(launch)};
}

}  // namespace mycoll
