#include "engine/launch_builder.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace mycoll {
namespace {

constexpr uint32_t kBytesPerThread = 16;

LaunchShape assign_workers(LaunchHeader& header, uint64_t slices, const GridLimits& limits) {
  const auto lanes = static_cast<uint32_t>(std::min<uint64_t>(slices, header.links.lanes));
  const uint32_t per_row =
      std::clamp(limits.blocks * limits.workers_per_block / header.rows, 1U, lanes);
  const uint32_t workers = per_row * header.rows;
  const uint32_t blocks =
      std::max(std::min(workers, limits.blocks), ceil_div(workers, limits.workers_per_block));
  header.workers_per_row = static_cast<uint16_t>(per_row);
  return {blocks, ceil_div(workers, blocks), kBlockThreads / limits.workers_per_block, nullptr, 0};
}

// In order of falling alignment, so none needs padding.
std::array<std::span<const std::byte>, 4> tables_of(const Job& job) {
  const Plan& plan = *job.plan;
  return {std::as_bytes(std::span(job.parts)), std::as_bytes(std::span(plan.stages)),
          std::as_bytes(std::span(plan.steps)), std::as_bytes(std::span(plan.operands))};
}

}  // namespace

size_t program_bytes_of(const Job& job) {
  size_t bytes = sizeof(JobHeader);
  for (const std::span<const std::byte> table : tables_of(job)) bytes += table.size();
  return round_up(bytes, alignof(JobHeader));
}

bool suits_direct(const Job& all_reduce, const GridLimits& limits) {
  const Part& first = all_reduce.parts[0];
  return all_reduce.reduction.op != ReduceOp::kPremulSum && first.protocol == Protocol::kLl &&
         first.slice_bytes <= kBlockThreads / limits.workers_per_block * kBytesPerThread &&
         reinterpret_cast<uintptr_t>(first.data) % kBytesPerThread == 0;
}

LaunchShape build_direct(DirectLaunch& launch, const Job& all_reduce, int rank,
                         std::span<const PeerMemory> peers, const GridLimits& limits) {
  const Part& first = all_reduce.parts[0];
  launch.header.ranks = static_cast<uint16_t>(peers.size());
  launch.header.rows = 1;
  launch.signature = all_reduce.signature;
  launch.data = first.data;
  launch.bytes = static_cast<uint32_t>(all_reduce.signature.bytes);
  launch.part_bytes = static_cast<uint32_t>(first.bytes);
  launch.slice_bytes = first.slice_bytes;
  launch.rank = rank;
  const uint32_t stride =
      all_reduce.parts.size() > 1 ? round_up(launch.part_bytes, kSlotGranule) : 0;
  launch.own_part_at = rank * stride;
  DirectPeer* next = launch.peers;
  for (uint32_t peer = 0; peer < peers.size(); ++peer) {
    if (peer != launch.rank) *next++ = {peers[peer], peer, peer * stride};
  }

  LaunchShape shape = assign_workers(launch.header, all_reduce.slices, limits);
  shape.worker_threads =
      round_up(std::max(first.slice(0).bytes, 1U), kSlotGranule) / kBytesPerThread;
  shape.argument = &launch;
  shape.argument_bytes = offsetof(DirectLaunch, peers) + (peers.size() - 1) * sizeof(DirectPeer);
  return shape;
}

// The program is left uninitialised beyond its used bytes, which are all that gets passed.
LaunchBuilder::LaunchBuilder(const LaunchHeader& header, std::span<const PeerMemory> peers) {
  launch_.header = header;
  launch_.header.ranks = static_cast<uint16_t>(peers.size());
  launch_.header.rows = 0;
  launch_.header.program_bytes = static_cast<uint16_t>(peers.size_bytes());
  std::memcpy(launch_.program, peers.data(), peers.size_bytes());
}

void LaunchBuilder::add(const Job& job, uint32_t row) {
  const size_t bytes = program_bytes_of(job);
  if (bytes > room()) throw Error("a plan does not fit a kernel's argument");

  const auto [parts, stages, steps, operands] = tables_of(job);
  std::byte* const begin = launch_.program + launch_.header.program_bytes;
  std::byte* end = begin + sizeof(JobHeader);
  const auto append = [&](std::span<const std::byte> table) {
    const auto offset = static_cast<uint16_t>(end - begin);
    end = std::ranges::copy(table, end).out;
    return offset;
  };

  JobHeader header{};
  header.signature = job.signature;
  header.slices = job.slices;
  header.lanes = static_cast<uint16_t>(job.lanes);
  header.first_lane =
      static_cast<uint16_t>((job.first_lane + job.lanes - launch_.header.first_lane) % job.lanes);
  header.row = static_cast<uint16_t>(row);
  header.stage_count = static_cast<uint16_t>(job.plan->stage_count());
  header.inputs_at = append(parts);
  header.outputs_at = static_cast<uint16_t>(header.inputs_at + job.first_output * sizeof(Part));
  header.stages_at = append(stages);
  header.steps_at = append(steps);
  header.operands_at = append(operands);
  header.bytes = static_cast<uint16_t>(bytes);
  std::memcpy(begin, &header, sizeof(header));

  launch_.header.program_bytes += header.bytes;
  launch_.header.rows = std::max<uint16_t>(launch_.header.rows, header.row + 1);
  used_lanes_ =
      std::max(used_lanes_, header.first_lane + std::min<uint64_t>(job.slices, job.lanes));
}

LaunchShape LaunchBuilder::finish(const GridLimits& limits) {
  LaunchShape shape = assign_workers(launch_.header, used_lanes_, limits);
  shape.argument = &launch_;
  shape.argument_bytes = sizeof(LaunchHeader) + launch_.header.program_bytes;
  return shape;
}

}  // namespace mycoll
