#include "engine/launch_builder.h"

#include <algorithm>
#include <cstring>

namespace mycoll {

// The program is left uninitialised beyond its used bytes, which are all that gets passed.
LaunchBuilder::LaunchBuilder(const LaunchHeader& header, std::span<const PeerMemory> peers) {
  launch_.header = header;
  launch_.header.ranks = static_cast<uint16_t>(peers.size());
  launch_.header.rows = 0;
  launch_.header.program_bytes = static_cast<uint16_t>(peers.size_bytes());
  std::memcpy(launch_.program, peers.data(), peers.size_bytes());
}

bool LaunchBuilder::add(const Job& job, uint32_t row) {
  const Plan& plan = *job.plan;
  const auto parts = std::as_bytes(std::span(job.parts));
  const auto stages = std::as_bytes(std::span(plan.stages));
  const auto steps = std::as_bytes(std::span(plan.steps));
  const auto operands = std::as_bytes(std::span(plan.operands));
  const size_t bytes =
      round_up(sizeof(JobHeader) + parts.size() + stages.size() + steps.size() + operands.size(),
               alignof(JobHeader));
  if (launch_.header.program_bytes + bytes > kProgramCapacity) return false;

  std::byte* const begin = launch_.program + launch_.header.program_bytes;
  std::byte* end = begin + sizeof(JobHeader);
  // Tables go in order of falling alignment, so none needs padding.
  const auto append = [&](std::span<const std::byte> table) {
    const auto offset = static_cast<uint16_t>(end - begin);
    end = std::ranges::copy(table, end).out;
    return offset;
  };

  JobHeader header{};
  header.signature = job.signature;
  header.slices = job.slices;
  header.row = static_cast<uint16_t>(row);
  header.stage_count = static_cast<uint16_t>(plan.stage_count());
  header.inputs_at = append(parts);
  header.outputs_at = static_cast<uint16_t>(header.inputs_at + job.first_output * sizeof(Part));
  header.stages_at = append(stages);
  header.steps_at = append(steps);
  header.operands_at = append(operands);
  header.bytes = static_cast<uint16_t>(bytes);
  std::memcpy(begin, &header, sizeof(header));

  launch_.header.program_bytes += header.bytes;
  launch_.header.rows = std::max<uint16_t>(launch_.header.rows, header.row + 1);
  most_slices_ = std::max(most_slices_, job.slices);
  return true;
}

LaunchBuilder::Shape LaunchBuilder::finish(uint32_t max_blocks, uint32_t max_workers_per_block) {
  LaunchHeader& header = launch_.header;
  const auto lanes = static_cast<uint32_t>(std::min<uint64_t>(most_slices_, header.links.lanes));
  const uint32_t per_row = std::clamp(max_blocks * max_workers_per_block / header.rows, 1U, lanes);
  const uint32_t workers = per_row * header.rows;
  const uint32_t blocks =
      std::max(std::min(workers, max_blocks), ceil_div(workers, max_workers_per_block));

  header.workers_per_row = static_cast<uint16_t>(per_row);
  header.worker_threads = static_cast<uint16_t>(kBlockThreads / max_workers_per_block);
  return {blocks, ceil_div(workers, blocks), header.worker_threads};
}

}  // namespace mycoll
