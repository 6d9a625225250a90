#include "engine/cuda/fused/serial_launch.h"

#include <algorithm>

namespace mycoll {
namespace {

// The number of the launch's link to `peer`, which is added if it is missing.
uint32_t link_to(SerialLaunch& launch, const Peer& peer, Protocol protocol) {
  const std::span known(launch.peers, launch.header.peer_count);
  const auto link =
      static_cast<uint32_t>(std::ranges::find(known, peer.rank, &Peer::rank) - known.begin());
  if (link == known.size()) launch.peers[launch.header.peer_count++] = peer;
  if (peer.link.crosses_network || protocol == Protocol::kSimple) launch.plain_links |= 1U << link;
  return link;
}

SerialStep step_for(SerialLaunch& launch, const Job& job, size_t stage,
                    std::span<const Peer> peers) {
  const Plan& plan = job.plan();
  const Step& planned = plan.steps_of(stage).front();
  SerialStep step{.part = job.part_of(plan.operands_of(stage)[planned.extent]),
                  .source_count = static_cast<uint8_t>(planned.sources),
                  .folds = planned.folds};
  const Protocol protocol = step.part.protocol;
  for (uint32_t index = 0; const Operand& source : plan.sources_of(stage, planned)) {
    if (source.kind == OperandKind::kPeer) {
      const uint32_t link = link_to(launch, peers[source.index], protocol);
      step.set_source(index, link);
      step.incoming |= 1U << link;
      step.partials |= uint32_t{source.partial} << link;
    } else {
      step.part.data = job.part_of(source).data;
      step.scales_tensor =
          source.kind == OperandKind::kInput && job.reduction.op == ReduceOp::kPremulSum;
    }
    ++index;
  }
  for (const Operand& target : plan.destinations_of(stage, planned)) {
    step.sends_partials = target.partial;
    if (target.kind == OperandKind::kPeer) {
      step.outgoing |= 1U << link_to(launch, peers[target.index], protocol);
    } else {
      step.output = job.part_of(target).data;
    }
  }
  return step;
}

}  // namespace

std::optional<LaunchConfig> build_serial(SerialLaunch& launch, const Job& job,
                                         std::span<const Peer> peers, const GridLimits& limits) {
  const Protocol protocol = job.parts.front().protocol;
  launch.header.rows = 1;
  launch.header.peer_count = 0;
  launch.signature = job.signature;
  launch.plain_links = 0;
  launch.step_count = static_cast<uint32_t>(job.plan().stage_count());
  uint32_t threads = 0;
  for (uint32_t stage = 0; stage < launch.step_count; ++stage) {
    const SerialStep& step = launch.steps[stage] = step_for(launch, job, stage, peers);
    if (step.part.protocol != protocol) return std::nullopt;
    threads = std::max(threads, serial_threads_for(step.part, static_cast<int>(peers.size())));
  }
  LaunchConfig config = assign_workers(launch.header, job.slices, limits);
  if (launch.header.workers_per_row < job.slices || config.worker_threads < threads)
    return std::nullopt;
  config.worker_threads = threads;
  config.argument = &launch;
  config.argument_bytes = offsetof(SerialLaunch, steps) + launch.step_count * sizeof(SerialStep);
  return config;
}

}  // namespace mycoll
