#include "engine/cuda/fused/direct_launch.h"

#include <algorithm>

namespace mycoll {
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
  grid.worker_threads = threads_for_slice(first, ranks);
  grid.argument = &launch;
  grid.argument_bytes = offsetof(DirectLaunch, ranks) + compiled_ranks(ranks) * sizeof(DirectRank);
  return grid;
}

}  // namespace mycoll
