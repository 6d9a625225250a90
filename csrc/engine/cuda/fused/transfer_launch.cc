#include "engine/cuda/fused/transfer_launch.h"

#include <algorithm>

namespace mycoll {
namespace {

// Returns false if the launch cannot take it.
bool add_transfer(TransferLaunch& launch, const Transfer& transfer) {
  const auto shares_link = [&](const Transfer& other) {
    return other.peer == transfer.peer && other.is_outgoing == transfer.is_outgoing;
  };
  uint16_t& count = launch.header.rows;
  if (count == kMostTransfers || transfer.part.protocol != Protocol::kLl ||
      std::ranges::any_of(std::span(launch.transfers, count), shares_link)) {
    return false;
  }
  launch.transfers[count++] = transfer;
  return true;
}

bool add_job(TransferLaunch& launch, const Job& job, std::span<const Peer> peers) {
  const Plan& plan = job.plan();
  if (job.plans.size() != 1 || plan.steps.size() != 1 || plan.steps[0].folds ||
      job.slices > job.lanes) {
    return false;
  }
  const Operand& source = plan.sources_of(0, plan.steps[0]).front();
  const bool is_outgoing = source.kind != OperandKind::kPeer;
  const std::span<const Operand> targets = plan.destinations_of(0, plan.steps[0]);
  if (!is_outgoing && targets.size() != 1) return false;
  return std::ranges::all_of(targets, [&](const Operand& target) {
    if ((target.kind == OperandKind::kPeer) != is_outgoing) return false;
    const Peer& peer = peers[(is_outgoing ? target : source).index];
    const Part& part = job.part_of(is_outgoing ? source : target);
    return add_transfer(
        launch, {peer.memory, job.signature.for_part(part.bytes), part, peer.rank, is_outgoing});
  });
}

}  // namespace

std::optional<LaunchConfig> build_transfers(TransferLaunch& launch, std::span<const Job> jobs,
                                            std::span<const Peer> peers, const GridLimits& limits) {
  launch.header.rows = 0;
  uint64_t slices = 0;
  uint32_t longest = 1;
  for (const Job& job : jobs) {
    if (!add_job(launch, job, peers)) return std::nullopt;
    slices = std::max(slices, job.slices);
    longest = std::max(longest, job.parts[0].slice(0).bytes);
  }
  LaunchConfig shape = assign_workers(launch.header, slices, limits);
  const uint32_t threads = ceil_div(longest, kSlotGranule) * kWarpSize;
  if (launch.header.workers_per_row < slices || threads > shape.worker_threads) return std::nullopt;
  shape.worker_threads = threads;
  shape.argument = &launch;
  shape.argument_bytes =
      offsetof(TransferLaunch, transfers) + launch.header.rows * sizeof(Transfer);
  return shape;
}

}  // namespace mycoll
