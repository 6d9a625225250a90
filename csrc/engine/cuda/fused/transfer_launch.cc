#include "engine/cuda/fused/transfer_launch.h"

#include <algorithm>

namespace mycoll {
namespace {

// Appends a transfer. Returns false if the launch is full, or already uses that link.
bool add_transfer(TransferLaunch& launch, const Transfer& transfer) {
  const auto shares_link = [&](const Transfer& other) {
    return other.peer == transfer.peer && other.is_outgoing == transfer.is_outgoing;
  };
  uint16_t& count = launch.header.rows;
  if (count == kMostTransfers ||
      std::ranges::any_of(std::span(launch.transfers, count), shares_link)) {
    return false;
  }
  launch.transfers[count++] = transfer;
  return true;
}

bool add_job(TransferLaunch& launch, const Job& job, std::span<const Peer> peers) {
  if (job.kernel.family != KernelChoice::kTransfer) return false;
  const Plan& plan = job.plan();
  const Operand& source = plan.sources_of(0, plan.steps[0]).front();
  const bool is_outgoing = source.kind != OperandKind::kPeer;
  const std::span<const Operand> targets = plan.destinations_of(0, plan.steps[0]);
  return std::ranges::all_of(targets, [&](const Operand& target) {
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
  uint32_t threads = 0;
  for (const Job& job : jobs) {
    if (!add_job(launch, job, peers)) return std::nullopt;
    slices = std::max(slices, job.slices);
    threads = std::max(threads, threads_for_slice(job.parts[0], static_cast<int>(peers.size())));
  }
  LaunchConfig config = assign_workers(launch.header, slices, limits);
  if (launch.header.workers_per_row < slices) return std::nullopt;
  config.worker_threads = threads;
  config.argument = &launch;
  config.argument_bytes =
      offsetof(TransferLaunch, transfers) + launch.header.rows * sizeof(Transfer);
  return config;
}

}  // namespace mycoll
