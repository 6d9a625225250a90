#include "sched/cost/cost_model.h"

#include <algorithm>
#include <functional>

namespace mycoll {
namespace {

constexpr size_t kMostHostsSampled = 4;
constexpr size_t kMostRanksSampledOnAHost = 32;

// A step in the middle of a chain: it receives a message, accesses its tensor, and sends a message.
constexpr Volume kForwardingStep{.in_tensors = 1, .narrow_messages = 2};
constexpr Volume kOneMessage{.narrow_messages = 1};

// The ranks whose plans stand for the whole group: those of one host of each hardware topology.
// Host 1 is added because host 0 is atypical: it has the root, and is a leaf of the first tree.
std::vector<int> sampled_ranks(const GroupTopology& topology) {
  std::vector<int> hosts = topology.representative_hosts();
  if (topology.hosts().count() > 1 && std::ranges::count(hosts, 1) == 0) {
    hosts.insert(hosts.begin() + 1, 1);
  }
  hosts.resize(std::min(hosts.size(), kMostHostsSampled));
  std::vector<int> ranks;
  for (const int host : hosts) {
    const std::vector<int>& members = topology.hosts().members(host);
    std::copy_n(members.begin(), std::min(members.size(), kMostRanksSampledOnAHost),
                std::back_inserter(ranks));
  }
  return ranks;
}

// Whether a step with these destinations makes or passes on a result of an all_reduce.
bool finishes_a_sum(const PlanRequest& request, std::span<const Operand> destinations) {
  return request.collective == Collective::kAllReduce &&
         std::ranges::count(destinations, OperandKind::kOutput, &Operand::kind) > 0;
}

}  // namespace

void Workload::Flow::add_message(const Plan& plan, size_t stage, const Operand& message,
                                 bool is_result) {
  volume.add(plan, stage, message);
  if (is_result) results.add(plan, stage, message);
  turns = volume.messages();
}

void Workload::Flow::add(const Flow& other, double times) {
  volume += other.volume * times;
  results += other.results * times;
  turns = std::max(turns, other.turns);
}

Workload::Workload(const PlanRequest& request, const ExecutorCaps& caps)
    : topology_(*request.topology),
      caps_(caps),
      fabric_(topology_.fabric()),
      critical_path_(descriptor_of(request.algorithm).critical_path(request)) {
  const std::vector<int> ranks = sampled_ranks(topology_);
  const int rings = descriptor_of(request.algorithm).follows_rings ? topology_.channels() : 1;
  const auto has_room_for = [&](int64_t channels) {
    return channels <= rings && channels <= caps.passes_at_once &&
           (channels == 1 || channels * most_steps_ <= caps.steps_per_kernel);
  };
  for (PlanRequest sample = request; has_room_for(sample.channel + 1); ++sample.channel) {
    Traffic& traffic = traffic_.emplace_back();
    for (const int rank : ranks) {
      sample.rank = rank;
      add_rank(sample, traffic);
    }
  }
}

void Workload::add_rank(const PlanRequest& request, Traffic& traffic) {
  const Plan plan = make_plan(request);
  plans_.add(plan);
  most_steps_ = std::max(most_steps_, plan.steps.size());

  RankWork& work = ranks_.emplace_back();
  work.stages = static_cast<double>(plan.stage_count());
  FlowsByPeer sent;
  FlowsByPeer received;
  for (size_t stage = 0; stage < plan.stage_count(); ++stage) {
    std::optional<std::pair<PathKind, const Operand*>> awaited;
    for (const Step& step : plan.steps_of(stage)) {
      const auto sources = plan.sources_of(stage, step);
      const auto targets = plan.destinations_of(stage, step);
      const bool has_result = finishes_a_sum(request, targets);
      const bool forwards_result = has_result && sources.size() == 1;
      for (const Operand& source : sources) {
        work.volume.add(plan, stage, source);
        if (source.kind != OperandKind::kPeer) continue;
        received[source.index].add_message(plan, stage, source, forwards_result);
        const PathKind kind = fabric_.kind_between(source.index, request.rank);
        if (!awaited || kind > awaited->first) awaited = {kind, &source};
      }
      for (const Operand& target : targets) {
        work.volume.add(plan, stage, target);
        if (target.kind == OperandKind::kPeer)
          sent[target.index].add_message(plan, stage, target, has_result);
      }
    }
    if (!awaited) continue;
    ++work.waits.at(static_cast<size_t>(awaited->first));
    if (awaited->first == PathKind::kNetwork) work.remote_waits.add(plan, stage, *awaited->second);
  }
  traffic[fabric_.memory_of(request.rank, caps_.speeds.memory_bandwidth)].volume += work.volume;
  add_messages(request.rank, sent, received, traffic);
}

// Only this host's half of a path over the network is counted, as the other host may not be
// sampled.
void Workload::add_messages(int rank, const FlowsByPeer& sent, const FlowsByPeer& received,
                            Traffic& traffic) {
  const auto add = [&](const Path& path, const Flow& flow) {
    for (const uint32_t resource : path) traffic[resource].add(flow);
  };
  Flow leaving;
  Flow arriving;
  for (const auto& [peer, flow] : sent) {
    const PathKind kind = fabric_.kind_between(rank, peer);
    if (kind == PathKind::kNetwork) {
      leaving.add(flow);
    } else {
      worst_local_path_ = std::max(worst_local_path_, kind);
      add(fabric_.path(rank, peer), flow);
    }
  }
  for (const auto& [peer, flow] : received) {
    if (!topology_.hosts().share_host(rank, peer)) arriving.add(flow);
  }
  if (leaving.volume.messages() + arriving.volume.messages() == 0) return;
  add(fabric_.egress_path(rank), leaving);
  add(fabric_.ingress_path(rank), arriving);
  const Resource exit = fabric_[fabric_.narrowest(fabric_.egress_path(rank))];
  if (!slowest_egress_ || exit.bandwidth < slowest_egress_->bandwidth) slowest_egress_ = exit;
}

Estimate Workload::estimate(const CallShape& call_shape, const Choice& choice) const {
  const Pricing pricing = pricing_for(call_shape, choice);
  const auto rounds =
      static_cast<double>(ceil_div<uint64_t>(pricing.passes(), caps_.passes_at_once));
  const double pass = pass_time(pricing, true);
  const double first_round = std::max(pass, critical_path_time(pricing, true));
  // A round is one pass on every lane. In a rooted collective data flows one way, so rounds are
  // pipelined. In the others, a lane waits for its result before it starts the next round.
  const double further_round = has_root(call_shape.collective) ? pass : first_round;
  const auto kernels_a_round =
      static_cast<double>(ceil_div<size_t>(most_steps_, caps_.steps_per_kernel));
  const double launches = pricing.call() * (kernels_a_round > 1 ? rounds * kernels_a_round : 1);

  const double on_lanes = launches + first_round + (rounds - 1) * further_round;
  const Traffic traffic = traffic_of(pricing, choice.channels);
  return {.microseconds = std::max(on_lanes, launches + time_on_links(traffic, pricing, rounds)),
          .kernel = pricing.kernel(),
          .lane_microseconds = on_lanes,
          .loads = busiest_loads(traffic, pricing)};
}

double Workload::stages_in(const CallShape& call_shape, const Choice& choice) const {
  return std::ranges::max(ranks_, {}, &RankWork::stages).stages * topology_.hosts().ranks() *
         static_cast<double>(pricing_for(call_shape, choice).passes());
}

double Workload::time_on_links(const Traffic& traffic, const Pricing& pricing,
                               double rounds) const {
  const double latency = std::max(pass_time(pricing, false), critical_path_time(pricing, false));
  double longest = 0;
  double busiest = 0;
  double busiest_with_sums = 0;
  double busiest_with_results = 0;
  for (const auto& [resource, flow] : traffic) {
    // A resource idles only until its first turn in a pass, and after its last.
    const double busy = load_on(resource, flow.volume, pricing).microseconds;
    longest = std::max(longest, busy + latency / flow.turns);
    if (fabric_[resource].kind == Resource::kMemory) continue;
    const double with_results = load_on(resource, flow.results, pricing).microseconds;
    busiest = std::max(busiest, busy);
    busiest_with_sums = std::max(busiest_with_sums, busy - with_results);
    busiest_with_results = std::max(busiest_with_results, with_results);
  }
  // All lanes start together, so in the first round of an all_reduce the results queue behind all
  // sums. If those two load different links, as in a tree, the links then take turns.
  return longest + (busiest_with_sums + busiest_with_results - busiest) / rounds;
}

double Workload::pass_time(const Pricing& pricing, bool is_loaded) const {
  double longest = 0;
  for (const RankWork& work : ranks_) {
    double time = pricing.overhead_of(work.stages, work.volume);
    for (size_t kind = 0; kind < kPathKinds; ++kind) {
      time += work.waits.at(kind) * pricing.latency_of(static_cast<PathKind>(kind));
    }
    if (is_loaded) time += pricing.lane_time_for(work.volume);
    // A message is sent over the network only once it is complete, so its transmission time adds to
    // the lane's time.
    if (is_loaded && slowest_egress_) {
      time += slowest_egress_->microseconds_for(
          pricing.bytes_on(*slowest_egress_, work.remote_waits), work.remote_waits.messages());
    }
    longest = std::max(longest, time);
  }
  return longest;
}

double Workload::critical_path_time(const Pricing& pricing, bool is_loaded) const {
  const double step = pricing.overhead_of(1, kForwardingStep) +
                      (is_loaded ? pricing.lane_time_for(kForwardingStep) : 0);
  double crossing = pricing.latency_of(PathKind::kNetwork);
  if (is_loaded && slowest_egress_) {
    crossing +=
        slowest_egress_->microseconds_for(pricing.bytes_on(*slowest_egress_, kOneMessage), 1);
  }
  return step + critical_path_.within_hosts * (step + pricing.latency_of(worst_local_path_)) +
         critical_path_.between_hosts * (step + crossing);
}

Workload::Traffic Workload::traffic_of(const Pricing& pricing, int channels) const {
  const uint32_t lanes = caps_.passes_at_once;
  const auto first_lane_of = [&](uint32_t channel) {
    return ceil_div<uint32_t>(channel * lanes, channels);
  };
  Traffic together;
  for (int channel = 0; channel < channels; ++channel) {
    const double share =
        static_cast<double>(first_lane_of(channel + 1) - first_lane_of(channel)) / lanes;
    for (const auto& [resource, flow] : traffic_[channel])
      together[resource].add(flow, share * static_cast<double>(pricing.passes()));
  }
  return together;
}

Estimate::Load Workload::load_on(uint32_t resource, const Volume& volume,
                                 const Pricing& pricing) const {
  const double bytes = pricing.bytes_on(fabric_[resource], volume);
  return {fabric_[resource], bytes, fabric_[resource].microseconds_for(bytes, volume.messages())};
}

std::vector<Estimate::Load> Workload::busiest_loads(const Traffic& traffic,
                                                    const Pricing& pricing) const {
  std::vector<Estimate::Load> loads;
  for (const auto& [resource, flow] : traffic) {
    const Estimate::Load load = load_on(resource, flow.volume, pricing);
    const auto rival = std::ranges::find(
        loads, load.resource.kind, [](const Estimate::Load& other) { return other.resource.kind; });
    if (rival == loads.end()) {
      loads.push_back(load);
    } else if (load.microseconds > rival->microseconds) {
      *rival = load;
    }
  }
  std::ranges::sort(loads, std::greater(), &Estimate::Load::microseconds);
  return loads;
}

}  // namespace mycoll
