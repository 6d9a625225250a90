#include "engine/cuda/fused/direct_launch.h"

#include <algorithm>

#include "sched/algorithms/algorithms.h"

namespace mycoll {
namespace {

bool is_pack_aligned(const std::byte* data) {
  return reinterpret_cast<uintptr_t>(data) % kPackBytes == 0;
}

bool has_direct_plan(const Job& job, int ranks) {
  return has_specialised_kernels(job.dtype, ranks) &&
         descriptor_of(job.plan().algorithm).connects_all_pairs &&
         job.reduction.op != ReduceOp::kPremulSum;
}

uint32_t warps_for(const Part& part, int ranks) {
  const uint32_t run_bytes =
      part.protocol == Protocol::kLl ? kSlotGranule : ll128_tiles_per_run(ranks) * kLl128TileBytes;
  return ceil_div(std::max(part.slice(0).bytes, 1U), run_bytes);
}

// Empty unless the spans are equal, aligned and adjacent.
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

std::optional<DirectShape> direct_shape_of(Collective collective, const Job& job, int ranks) {
  const Part& first = job.parts[0];
  if (first.protocol == Protocol::kSimple || !has_direct_plan(job, ranks) ||
      first.bytes > kMostBytesSpecialised ||
      warps_for(first, ranks) * kWarpSize > kBlockThreads / kMaxWorkersPerBlock) {
    return std::nullopt;
  }
  if (collective == Collective::kAllReduce) {
    const bool has_tail = job.signature.bytes % kPackBytes != 0;
    if (!is_pack_aligned(first.data) || (has_tail && first.protocol != Protocol::kLl))
      return std::nullopt;
    return job.plan().algorithm == Algorithm::kOneShot ? DirectShape::kOneShotAllReduce
                                                       : DirectShape::kTwoShotAllReduce;
  }
  const auto is_like_first = [&](const Part& part) {
    return part.bytes == first.bytes && is_pack_aligned(part.data);
  };
  if (first.bytes % kPackBytes != 0 || !std::ranges::all_of(job.parts, is_like_first))
    return std::nullopt;
  if (collective == Collective::kReduceScatter) return DirectShape::kReduceScatter;
  if (collective == Collective::kAllGather || collective == Collective::kAllToAll)
    return DirectShape::kExchange;
  return std::nullopt;
}

LaunchConfig build_direct(DirectLaunch& launch, const Job& job, int rank,
                          std::span<const Peer> peers, const GridLimits& limits) {
  const int ranks = static_cast<int>(peers.size());
  const std::span<const Part> parts = job.parts;
  const std::span<const Part> outputs = parts.subspan(job.first_output);
  const std::span<const Part> inputs =
      job.first_output == 0 ? parts : parts.first(job.first_output);
  const auto for_rank = [](std::span<const Part> all, int which) {
    return all[all.size() == 1 ? 0 : which];
  };
  for (int peer = 0; peer < ranks; ++peer) {
    const Part& source = for_rank(inputs, peer);
    launch.ranks[peer] = {peers[peer].memory, source.data, for_rank(outputs, peer).data,
                          static_cast<uint32_t>(source.bytes)};
  }
  std::fill(launch.ranks + ranks, launch.ranks + compiled_ranks(ranks), DirectRank{});
  launch.own = launch.ranks[rank];

  const Part& first = parts[0];
  launch.header.rows = 1;
  launch.signature = job.signature.for_part(first.bytes);
  launch.tail_bytes = launch.signature.bytes % kPackBytes;
  launch.tail = first.data + (launch.signature.bytes - launch.tail_bytes);
  launch.part_bytes = static_cast<uint32_t>(first.bytes);
  launch.slice_bytes = first.slice_bytes;
  launch.round_bytes = first.slice_bytes * launch.header.links.lanes;
  launch.slot_stride = launch.header.links.slot_stride();
  launch.rank = rank;

  LaunchConfig grid = assign_workers(launch.header, job.slices, limits);
  grid.worker_threads = warps_for(first, ranks) * kWarpSize;
  grid.argument = &launch;
  grid.argument_bytes = offsetof(DirectLaunch, ranks) + compiled_ranks(ranks) * sizeof(DirectRank);
  return grid;
}

std::optional<Span> zero_copy_buffer_of(const Call& call, const Job& job, int ranks,
                                        const GridLimits& limits) {
  // Each block must be sure of a message from a peer that makes the call in the usual way.
  const auto reaches_each_block = [&](const Part& part) {
    return part.has_slice(limits.blocks - 1);
  };
  if (!has_direct_plan(job, ranks) || !std::ranges::all_of(job.parts, reaches_each_block))
    return std::nullopt;
  switch (call.collective) {
    case Collective::kAllReduce:
      return joined(call.outputs);
    case Collective::kAllGather:
      return is_pack_aligned(call.inputs[0].data) ? joined(call.outputs) : std::nullopt;
    case Collective::kReduceScatter:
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
  return {limits.blocks, 1, kBlockThreads, &launch, sizeof(launch)};
}

}  // namespace mycoll
