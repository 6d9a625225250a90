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

// Of lanes between pairs of ranks: up to 22 ranks with CUDA tensors on one host, or 64 on several.
constexpr uint64_t kMostLinksSimulated = 1 << 16;

std::vector<Seat> seats_in(const Machine& machine, int ranks, bool on_cuda) {
  require(!on_cuda || !machine.gpus.empty(), "the machine has no GPU");
  const std::vector<const Nic*> fastest = machine.nics_for({});
  const int rdma_ports =
      !fastest.empty() && fastest[0]->is_rdma ? static_cast<int>(fastest.size()) : 0;
  std::vector<Seat> seats(ranks);
  for (int place = 0; place < ranks; ++place) {
    seats[place] = on_cuda ? seat_at(machine, machine.gpus[place % machine.gpus.size()])
                           : cpu_seat(place, rdma_ports);
  }
  return seats;
}

void describe_chosen(Rehearsal& rehearsal, const Question& question, const Scheduler& scheduler) {
  const Wiring& wiring = scheduler.wiring();
  const Choice& choice = rehearsal.outcomes[0].candidate.choice;
  std::set<int> peers;
  PlanRequest request = request_for(question, choice.algorithm, wiring);
  for (; request.channel < choice.channels; ++request.channel) {
    const Plan plan = make_plan(request);
    for (const Operand& operand : plan.operands) {
      if (operand.place == Place::kPeer && operand.index != 0) peers.insert(operand.index);
    }
    rehearsal.stages = plan.stage_count();
    rehearsal.passes =
        Pricing(question, choice, scheduler.policy(), wiring, plan.chunks, plan.has_partials)
            .passes();
    if (choice.algorithm != Algorithm::kRing) continue;
    rehearsal.rings.push_back(wiring.ring(request.channel));
    rehearsal.rings.back().resize(wiring.hosts().size(0));
  }
  rehearsal.lanes = std::min<uint64_t>(scheduler.policy().passes_at_once, rehearsal.passes);

  Fabric fabric = wiring.fabric();
  for (const int peer : peers) {
    const Path path = fabric.path(0, peer);
    rehearsal.peers.push_back({peer, fabric.kind_between(0, peer),
                               path.empty() ? 0 : fabric[fabric.narrowest(path)].bandwidth});
  }
}

}  // namespace

Wiring wiring_of(const Machine& machine, int nodes, int ranks_per_node, bool on_cuda) {
  require(nodes >= 1 && ranks_per_node >= 1 && nodes <= kMaxRanks / ranks_per_node,
          "a group can have 1 to ", kMaxRanks, " ranks");
  const std::vector<Seat> on_one_node = seats_in(machine, ranks_per_node, on_cuda);
  std::vector<int> labels;
  std::vector<Seat> seats;
  for (int node = 0; node < nodes; ++node) {
    labels.insert(labels.end(), ranks_per_node, node);
    seats.insert(seats.end(), on_one_node.begin(), on_one_node.end());
  }
  return Wiring(Hosts(labels), std::move(seats));
}

Rehearsal rehearse(const Question& question, const Settings& settings, Wiring wiring,
                   bool on_cuda) {
  const Hosts hosts = wiring.hosts();
  if (on_cuda) check_cuda_limits(settings, hosts);
  Scheduler scheduler(
      on_cuda ? cuda_policy(settings, hosts, cuda_layout(settings, hosts, settings.max_ctas))
              : cpu_policy(settings, hosts),
      std::move(wiring));
  const uint64_t links =
      uint64_t{scheduler.policy().passes_at_once} * hosts.ranks() * hosts.ranks();
  Rehearsal rehearsal;
  const std::vector<Candidate> candidates = scheduler.candidates(question);
  std::multimap<double, const Candidate*> by_time{{0, &candidates.front()}};
  for (const Candidate& other : std::span(candidates).subspan(1))
    by_time.emplace(other.estimate.microseconds, &other);
  std::set<std::pair<Algorithm, Protocol>> simulated;  // Each with its best number of channels.
  for (const auto& entry : by_time) {
    const Candidate& candidate = *entry.second;
    const Choice choice = candidate.choice;
    const bool is_simulated = candidate.objection.empty() && links <= kMostLinksSimulated &&
                              simulated.emplace(choice.algorithm, choice.protocol).second;
    rehearsal.outcomes.push_back({candidate, std::nullopt});
    if (!is_simulated) continue;
    rehearsal.outcomes.back().simulated_microseconds =
        simulate(question, choice, scheduler.policy(), scheduler.wiring());
  }
  describe_chosen(rehearsal, question, scheduler);
  return rehearsal;
}

}  // namespace mycoll
