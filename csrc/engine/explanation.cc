#include "engine/explanation.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/layout/coding.h"
#include "engine/executor_profiles.h"
#include "sched/cost/simulator.h"

namespace mycoll {
namespace {

// Calls are simulated only if lanes x ranks x ranks is at most this: up to 22 ranks with CUDA
// tensors on one host, or 64 on several.
constexpr uint64_t kMostLinksSimulated = 1 << 16;

std::vector<RankTopology> rank_topologies_in(const Machine& machine, int ranks, bool on_cuda) {
  require(!on_cuda || !machine.gpus.empty(), "the machine has no GPU");
  const std::vector<const Nic*> fastest = machine.nics_for({});
  const int rdma_ports =
      !fastest.empty() && fastest[0]->is_rdma ? static_cast<int>(fastest.size()) : 0;
  std::vector<RankTopology> rank_topologies(ranks);
  for (int local_rank = 0; local_rank < ranks; ++local_rank) {
    rank_topologies[local_rank] =
        on_cuda ? gpu_rank_topology(machine, machine.gpus[local_rank % machine.gpus.size()])
                : cpu_rank_topology(local_rank, rdma_ports);
  }
  return rank_topologies;
}

// The messages that all ranks send to other hosts in one pass. In a large group, the first ranks
// stand for all.
Volume volume_between_hosts(PlanRequest request) {
  constexpr int kMostRanksCounted = 256;
  const int counted = std::min(request.ranks, kMostRanksCounted);
  Volume volume;
  for (request.rank = 0; request.rank < counted; ++request.rank) {
    const Plan plan = make_plan(request);
    for (size_t stage = 0; stage < plan.stage_count(); ++stage) {
      for (const Step& step : plan.steps_of(stage)) {
        for (const Operand& target : plan.destinations_of(stage, step)) {
          if (target.kind == OperandKind::kPeer &&
              !request.hosts().share_host(request.rank, target.index)) {
            volume.add(plan, stage, target);
          }
        }
      }
    }
  }
  return volume * (static_cast<double>(request.ranks) / counted);
}

void describe_traffic(Explanation& explanation, const PlanRequest& request, Dtype dtype,
                      const Pricing& pricing, const ExecutorCaps& caps) {
  if (request.hosts().count() == 1) return;
  const Compression mode = explanation.compression;
  const uint64_t least_part = mode == Compression::kAuto ? caps.least_coded_part : kCodedBlockBytes;
  CodedSizes sizes =
      pricing.part_bytes() >= least_part ? CodedSizes::of(dtype, mode) : CodedSizes();
  if (!reduces(request.collective)) sizes.result = sizes.input;

  const Volume volume = volume_between_hosts(request);
  const auto passes = static_cast<double>(pricing.passes());
  explanation.network_bytes = passes * pricing.bytes_in(volume);
  explanation.wire_bytes = passes * pricing.coded_bytes_in(volume, sizes);
}

void describe_chosen(Explanation& explanation, const CallShape& call_shape, Dtype dtype,
                     const Scheduler& scheduler) {
  const GroupTopology& topology = scheduler.topology();
  const Choice& choice = explanation.outcomes[0].candidate.choice;
  std::set<int> peers;
  PlanSummary summary;
  PlanRequest request = request_for(call_shape, choice.algorithm, topology);
  for (; request.channel < choice.channels; ++request.channel) {
    const Plan plan = make_plan(request);
    for (const Operand& operand : plan.operands) {
      if (operand.kind == OperandKind::kPeer && operand.index != 0) peers.insert(operand.index);
    }
    explanation.stages = plan.stage_count();
    summary.add(plan);
    if (!descriptor_of(choice.algorithm).follows_rings) continue;
    explanation.rings.push_back(topology.ring(request.channel));
    explanation.rings.back().resize(topology.hosts().size(0));
  }
  const Pricing pricing(call_shape, choice, scheduler.caps(), summary);
  request.channel = 0;
  describe_traffic(explanation, request, dtype, pricing, scheduler.caps());
  explanation.passes = pricing.passes();
  explanation.lanes = std::min<uint64_t>(scheduler.caps().passes_at_once, explanation.passes);

  Fabric fabric = topology.fabric();
  for (const int peer : peers) {
    const Path path = fabric.path(0, peer);
    explanation.peers.push_back({peer, fabric.kind_between(0, peer),
                                 path.empty() ? 0 : fabric[fabric.narrowest(path)].bandwidth});
  }
}

}  // namespace

GroupTopology topology_of(const Machine& machine, int nodes, int ranks_per_node, bool on_cuda,
                          bool has_p2p) {
  require(nodes >= 1 && ranks_per_node >= 1 && nodes <= kMaxRanks / ranks_per_node,
          "a group can have 1 to ", kMaxRanks, " ranks");
  std::vector<RankTopology> on_one_node = rank_topologies_in(machine, ranks_per_node, on_cuda);
  if (on_cuda && !has_p2p) {
    for (RankTopology& one : on_one_node) one.local_peers_without_p2p = ~0U;
  }
  std::vector<int> labels;
  std::vector<RankTopology> rank_topologies;
  for (int node = 0; node < nodes; ++node) {
    labels.insert(labels.end(), ranks_per_node, node);
    rank_topologies.insert(rank_topologies.end(), on_one_node.begin(), on_one_node.end());
  }
  return GroupTopology(Hosts(labels), std::move(rank_topologies));
}

Explanation explain_call(Collective collective, Dtype dtype, uint64_t bytes,
                         const Settings& settings, GroupTopology topology, bool on_cuda) {
  const Hosts hosts = topology.hosts();
  settings.check_compression(settings.compression);
  if (on_cuda) check_cuda_limits(settings, hosts);
  const ExecutorCaps caps = nominal_caps(settings, topology, on_cuda, collective);
  Scheduler scheduler(caps, std::move(topology));
  const uint64_t links = uint64_t{scheduler.caps().passes_at_once} * hosts.ranks() * hosts.ranks();
  Explanation explanation;
  const uint64_t input_bytes = is_in_place(collective) ? bytes : bytes * hosts.ranks();
  explanation.compression =
      compression_for(settings.compression, collective, dtype, ReduceOp::kSum, input_bytes);
  const CallShape call_shape{.collective = collective,
                             .dtype = reduces(collective) ? dtype : Dtype::kOpaque,
                             .bytes = bytes,
                             .has_ragged_parts = bytes % kPackBytes != 0,
                             .compression = agreed_form_of(explanation.compression)};
  const std::vector<Candidate> candidates = scheduler.candidates(call_shape);
  std::multimap<double, const Candidate*> by_time{{0, &candidates.front()}};
  for (const Candidate& other : std::span(candidates).subspan(1))
    by_time.emplace(other.estimate.microseconds, &other);
  // Each pair of algorithm and protocol is simulated once, with its best number of channels.
  std::set<std::pair<Algorithm, Protocol>> simulated;
  for (const auto& entry : by_time) {
    const Candidate& candidate = *entry.second;
    const Choice choice = candidate.choice;
    const bool is_simulated = candidate.objection.empty() && links <= kMostLinksSimulated &&
                              simulated.emplace(choice.algorithm, choice.protocol).second;
    explanation.outcomes.push_back({candidate, std::nullopt});
    if (!is_simulated) continue;
    explanation.outcomes.back().simulated_microseconds =
        simulate(call_shape, choice, scheduler.caps(), scheduler.topology());
  }
  describe_chosen(explanation, call_shape, dtype, scheduler);
  return explanation;
}

}  // namespace mycoll
