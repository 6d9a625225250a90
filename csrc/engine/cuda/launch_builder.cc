#include "engine/cuda/launch_builder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

namespace mycoll {
namespace {

size_t program_bytes_for(size_t parts, size_t stages, size_t steps, size_t operands) {
  return round_up(sizeof(JobHeader) + parts * sizeof(Part) + stages * sizeof(Stage) +
                      steps * sizeof(Step) + operands * sizeof(Operand),
                  alignof(JobHeader));
}

size_t peer_table_bytes(size_t peers) { return round_up(peers * sizeof(Peer), alignof(JobHeader)); }

// The index of `value` in `table`, to which it is appended if it is missing.
uint16_t index_in(std::vector<uint16_t>& table, size_t value) {
  const auto index = static_cast<size_t>(std::ranges::find(table, value) - table.begin());
  if (index == table.size()) table.push_back(static_cast<uint16_t>(value));
  return static_cast<uint16_t>(index);
}

size_t peers_in(std::span<const Operand> operands) {
  return std::ranges::count(operands, OperandKind::kPeer, &Operand::kind);
}

struct LinkBytes {
  double read = 0;
  double written = 0;
};

// What a stage of the job's first pass reads from its links and writes to them.
LinkBytes link_bytes_of(const Job& job, size_t stage) {
  const Plan& plan = job.plan();
  LinkBytes bytes;
  for (const Step& step : plan.steps_of(stage)) {
    const double slice = job.part_of(plan.operands_of(stage)[step.extent]).slice(0).bytes;
    const size_t targets = peers_in(plan.destinations_of(stage, step));
    bytes.read += slice * static_cast<double>(peers_in(plan.sources_of(stage, step)));
    bytes.written += slice * static_cast<double>(job.multicasts && targets > 1 ? 1 : targets);
  }
  return bytes;
}

// Turns the operands of `step` that send or receive a part for all ranks into multicasts, for a
// plan that sends_a_part_to_all(). Such destinations come last, and only one of them remains
// counted.
void mark_multicasts(const PlanShape& shape, Step& step, std::span<Operand> operands) {
  const auto mark = [](std::span<Operand> some) {
    for (Operand& one : some) {
      if (one.kind == OperandKind::kPeer) one.kind = OperandKind::kMulticastPeer;
    }
  };
  // What the two-shot fold receives was sent to this rank alone.
  if (shape.kind != PlanShape::kTwoShotAllReduce || !step.folds) mark(operands.first(step.sources));
  const std::span<Operand> targets = operands.subspan(step.sources, step.destinations);
  if (std::cmp_less(peers_in(targets), shape.peers)) return;
  std::ranges::partition(targets,
                         [](const Operand& one) { return one.kind != OperandKind::kPeer; });
  mark(targets);
  step.destinations -= shape.peers - 1;
}

}  // namespace

size_t program_bytes_of(const Job& job) {
  size_t bytes = 0;
  for (const Plan& plan : job.plans) {
    bytes += program_bytes_for(job.parts.size(), plan.stages.size(), plan.steps.size(),
                               plan.operands.size());
  }
  return bytes;
}

LaunchHeader header_for(const Job& job, LaunchHeader header) {
  header.first_lane = static_cast<uint16_t>(job.first_lane);
  header.op = job.reduction.op;
  header.factor = job.reduction.factor;
  header.factor_address = job.reduction.device_factor;
  header.is_factor_narrow = job.reduction.is_factor_narrow;
  header.timeout_ns = job.timeout.count();
  return header;
}

// The first stage must keep up with the passes that the link can carry. A stage that also reads
// from the link is slowed by its own writes, and so needs no throttle.
uint16_t writers_for(const Job& job, double bandwidth, const Tuning& tuning) {
  const Plan& plan = job.plan();
  // With one pass for each lane, the backlog is brief, and waiting for tickets would take longer.
  if (tuning.pcie_writer_rate == 0 || job.slices <= job.lanes || plan.stage_count() == 0 ||
      job.parts.front().protocol != Protocol::kSimple) {
    return 0;
  }
  const LinkBytes first = link_bytes_of(job, 0);
  if (first.read > 0 || first.written == 0) return 0;
  LinkBytes pass;
  for (size_t stage = 0; stage < plan.stage_count(); ++stage) {
    const LinkBytes more = link_bytes_of(job, stage);
    pass = {pass.read + more.read, pass.written + more.written};
  }
  const double stage_ns = tuning.pcie_fence_ns + 1e3 * first.written / tuning.pcie_writer_rate;
  const double writers = std::ceil(stage_ns * bandwidth / std::max(pass.read, pass.written));
  return writers < job.lanes ? static_cast<uint16_t>(writers) : 0;
}

LaunchConfig assign_workers(LaunchHeader& header, uint64_t lanes, const GridLimits& limits) {
  const uint32_t per_row =
      std::clamp(limits.workers() / header.rows, 1U,
                 static_cast<uint32_t>(std::min<uint64_t>(lanes, header.links.lanes)));
  const uint32_t workers = per_row * header.rows;
  const uint32_t per_block = std::min(ceil_div(workers, limits.blocks), limits.workers_per_block);
  header.workers_per_row = static_cast<uint16_t>(per_row);
  return {ceil_div(workers, per_block), per_block, kBlockThreads / limits.workers_per_block,
          nullptr, 0};
}

void LaunchBuilder::begin(const LaunchHeader& header) {
  launch_.header = header;
  launch_.header.rows = 0;
  launch_.header.peers_at = 0;
  ranks_.clear();
  used_lanes_ = 1;
}

size_t LaunchBuilder::room(size_t new_peers) const {
  const size_t peers = ranks_.size() + new_peers;
  const size_t used = launch_.header.peers_at + peer_table_bytes(peers);
  return peers > kMaxLaunchPeers ? 0 : capacity_ - std::min(used, capacity_);
}

void LaunchBuilder::add(const Job& job, uint32_t row) {
  PlanCursor cursor;
  if (!add_some(job, row, {0, job.slices}, cursor)) {
    throw Error("a plan does not fit a kernel's argument");
  }
}

bool LaunchBuilder::add_some(const Job& job, uint32_t row, Passes passes, PlanCursor& next) {
  const auto channels = static_cast<uint32_t>(job.plans.size());
  const auto first_lane_of = [&](uint32_t channel) {
    return ceil_div(channel * job.lanes, channels);
  };
  for (; next.channel < channels; next = {.channel = next.channel + 1}) {
    const uint32_t lane = first_lane_of(next.channel);
    const Passes own{std::min(passes.first + lane, passes.end), passes.end};
    const uint64_t lanes =
        std::min<uint64_t>(first_lane_of(next.channel + 1) - lane, own.end - own.first);
    if (lanes == 0) continue;

    const bool is_whole = take_steps(job, own.first, next);
    if (!is_whole && is_empty() && steps_.empty()) throw Error("a step does not fit a kernel");
    if (is_whole || !steps_.empty()) write_job(job, row, own, lane, lanes);
    if (!is_whole) return false;
  }
  return true;
}

bool LaunchBuilder::take_steps(const Job& job, uint64_t first_pass, PlanCursor& next) {
  const Plan& plan = job.plans[next.channel];
  parts_.clear();
  stages_.clear();
  steps_.clear();
  operands_.clear();
  for (; next.stage < plan.stage_count(); ++next.stage, next.step = 0) {
    const std::span<const Step> steps = plan.steps_of(next.stage);
    const std::span<const Operand> operands = plan.operands_of(next.stage);
    const size_t earlier_steps = steps_.size();
    for (; next.step < steps.size(); ++next.step) {
      if (!job.part_of(operands[steps[next.step].extent]).has_slice(first_pass)) continue;
      const std::array sizes{ranks_.size(), parts_.size(), stages_.size(), operands_.size()};
      take_step(job, operands, steps[next.step], steps_.size() == earlier_steps);
      if (bytes_taken() <= room(0) &&
          operands_.size() - stages_.back().first_operand <= kMaxStageOperands) {
        continue;
      }
      ranks_.resize(sizes[0]);
      parts_.resize(sizes[1]);
      stages_.resize(sizes[2]);
      operands_.resize(sizes[3]);
      steps_.pop_back();
      return false;
    }
  }
  return bytes_taken() <= room(0);
}

// Collects one step, with its operands renumbered for the kernel's tables. A stage that would
// exceed kMaxStageOperands is split in two, which is safe because its steps are independent.
void LaunchBuilder::take_step(const Job& job, std::span<const Operand> stage, Step step,
                              bool opens_stage) {
  const std::span<const Operand> operands = stage.subspan(step.first_operand, step.operand_count());
  if (opens_stage ||
      operands_.size() - stages_.back().first_operand + operands.size() > kMaxStageOperands) {
    stages_.push_back(
        {static_cast<uint32_t>(steps_.size()), static_cast<uint32_t>(operands_.size())});
  }
  const auto first = static_cast<uint16_t>(operands_.size() - stages_.back().first_operand);
  for (Operand operand : operands) {
    operand.index = operand.kind == OperandKind::kPeer ? index_in(ranks_, operand.index)
                                                       : index_in(parts_, job.index_of(operand));
    operand.step = static_cast<uint16_t>(steps_.size() - stages_.back().first_step);
    operands_.push_back(operand);
  }
  step.extent = static_cast<uint16_t>(step.extent - step.first_operand + first);
  step.first_operand = first;
  if (job.multicasts)
    mark_multicasts(job.plan().shape, step, std::span(operands_).last(operands.size()));
  steps_.push_back(step);
}

size_t LaunchBuilder::bytes_taken() const {
  return program_bytes_for(parts_.size(), stages_.size() + 1, steps_.size(), operands_.size());
}

void LaunchBuilder::write_job(const Job& job, uint32_t row, Passes passes, uint32_t first_lane,
                              uint64_t lanes) {
  JobHeader header{};
  header.signature = job.signature;
  header.coding = job.coding;
  header.writers = job.writers;
  header.first_slice = passes.first;
  header.end_slice = passes.end;
  header.stride = static_cast<uint16_t>(job.lanes);
  header.first_lane = static_cast<uint16_t>(
      (job.first_lane + job.lanes - launch_.header.first_lane) % job.lanes + first_lane);
  header.end_lane = static_cast<uint16_t>(header.first_lane + lanes);
  header.row = static_cast<uint16_t>(row);
  header.stage_count = static_cast<uint16_t>(stages_.size());
  header.bytes = static_cast<uint16_t>(bytes_taken());
  stages_.push_back(
      {static_cast<uint32_t>(steps_.size()), static_cast<uint32_t>(operands_.size())});

  // The tables are written in order of falling alignment, so none needs padding.
  std::byte* const begin = launch_.program + launch_.header.peers_at;
  std::byte* end = begin + sizeof(JobHeader);
  const auto append = [&](const auto& table) {
    const auto offset = static_cast<uint16_t>(end - begin);
    end = std::ranges::copy(std::as_bytes(std::span(table)), end).out;
    return offset;
  };
  for (const uint16_t part : parts_) append(std::array{job.parts[part]});
  header.stages_at = append(stages_);
  header.steps_at = append(steps_);
  header.operands_at = append(operands_);
  std::memcpy(begin, &header, sizeof(header));

  launch_.header.peers_at += header.bytes;
  launch_.header.rows = std::max<uint16_t>(launch_.header.rows, header.row + 1);
  used_lanes_ = std::max<uint64_t>(used_lanes_, header.end_lane);
}

LaunchConfig LaunchBuilder::finish(std::span<const Peer> peers, const GridLimits& limits) {
  LaunchHeader& header = launch_.header;
  for (size_t index = 0; index < ranks_.size(); ++index) {
    std::memcpy(launch_.program + header.peers_at + index * sizeof(Peer), &peers[ranks_[index]],
                sizeof(Peer));
  }
  header.peer_count = static_cast<uint16_t>(ranks_.size());
  header.program_bytes = static_cast<uint16_t>(header.peers_at + peer_table_bytes(ranks_.size()));
  LaunchConfig config = assign_workers(header, used_lanes_, limits);
  config.argument = &launch_;
  config.argument_bytes = sizeof(LaunchHeader) + header.program_bytes;
  return config;
}

}  // namespace mycoll
