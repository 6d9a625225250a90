#include "engine/explanation.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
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

void describe_chosen(Explanation& explanation, const CallShape& call_shape,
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
  explanation.passes = Pricing(call_shape, choice, scheduler.caps(), summary).passes();
  explanation.lanes = std::min<uint64_t>(scheduler.caps().passes_at_once, explanation.passes);

  Fabric fabric = topology.fabric();
  for (const int peer : peers) {
    const Path path = fabric.path(0, peer);
    explanation.peers.push_back({peer, fabric.kind_between(0, peer),
                                 path.empty() ? 0 : fabric[fabric.narrowest(path)].bandwidth});
  }
}

}  // namespace

GroupTopology topology_of(const Machine& machine, int nodes, int ranks_per_node, bool on_cuda) {
  require(nodes >= 1 && ranks_per_node >= 1 && nodes <= kMaxRanks / ranks_per_node,
          "a group can have 1 to ", kMaxRanks, " ranks");
  const std::vector<RankTopology> on_one_node =
      rank_topologies_in(machine, ranks_per_node, on_cuda);
  std::vector<int> labels;
  std::vector<RankTopology> rank_topologies;
  for (int node = 0; node < nodes; ++node) {
    labels.insert(labels.end(), ranks_per_node, node);
    rank_topologies.insert(rank_topologies.end(), on_one_node.begin(), on_one_node.end());
  }
  return GroupTopology(Hosts(labels), std::move(rank_topologies));
}

Explanation explain_call(const CallShape& call_shape, const Settings& settings,
                         GroupTopology topology, bool on_cuda) {
  const Hosts hosts = topology.hosts();
  if (on_cuda) check_cuda_limits(settings, hosts);
  Scheduler scheduler(
      on_cuda ? cuda_caps(settings, hosts, cuda_layout(settings, hosts, settings.max_ctas))
              : cpu_caps(settings, hosts),
      std::move(topology));
  const uint64_t links = uint64_t{scheduler.caps().passes_at_once} * hosts.ranks() * hosts.ranks();
  Explanation explanation;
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
  describe_chosen(explanation, call_shape, scheduler);
  return explanation;
}

}  // namespace mycoll
