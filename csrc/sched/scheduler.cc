#include "sched/scheduler.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "sched/cost/simulator.h"

namespace mycoll {
namespace {

// Up to this many ranks, a connection to every peer takes no more sockets than the tree and
// hierarchical algorithms do.
constexpr int kMostRanksFullyConnected = 4;

// The estimates are only accurate to this factor, so among candidates within it of the fastest, the
// simplest (the first) wins.
constexpr double kLeastGain = 1.02;

// The model misjudges how small calls queue on links that GPUs share, by up to this factor. Such
// calls are also the ones that can be simulated in a few milliseconds.
constexpr double kModelError = 1.6;
constexpr int kMostRanksSimulated = 64;
constexpr double kMostStagesSimulated = 8192;

// Rounds the size up by at most a few percent. That bounds the cache of choices, since a program
// may use a new size in every call.
CallShape rounded(CallShape call_shape) {
  constexpr int kSignificantBits = 6;
  const uint64_t unit =
      std::max<uint64_t>(std::bit_floor(call_shape.bytes) >> (kSignificantBits - 1), 1);
  call_shape.bytes = round_up(call_shape.bytes, unit);
  return call_shape;
}

// What the scheduler minimises. A user who gives up precision has a slow network, whatever its NICs
// claim, so a lossy call is also charged for its bytes there, as if at 1 Gbit/s.
double cost_of(const Candidate& candidate, const CallShape& call_shape) {
  const Estimate& estimate = candidate.estimate;
  constexpr double kSlowBytesPerMicrosecond = 125;
  const auto nic = std::ranges::find(estimate.loads, Resource::kNic,
                                     [](const Estimate::Load& load) { return load.resource.kind; });
  const bool is_charged = is_lossy(call_shape.compression) && nic != estimate.loads.end();
  return candidate.correction * estimate.microseconds +
         (is_charged ? nic->bytes / kSlowBytesPerMicrosecond : 0);
}

// Whether a call that spans hosts may use LL or LL128, as priced. They serve only the links within
// a host, but their small slices are also those on the network, where each costs the proxy a frame
// and none is coded. Only the serial kernel saves enough to pay for a few.
bool suits_network(const Pricing& pricing, const CallShape& call_shape) {
  constexpr uint64_t kMostSerialSlices = 4;
  const bool is_serial = pricing.kernel().family == KernelChoice::kSerial;
  return !is_lossy(call_shape.compression) &&
         pricing.passes() <= (is_serial ? kMostSerialSlices : 1);
}

bool has_several_algorithms(Collective collective, const Hosts& hosts) {
  return std::ranges::count_if(kAlgorithms, [&](Algorithm algorithm) {
           return descriptor_of(algorithm).supports(collective, hosts);
         }) > 1;
}

}  // namespace

Choice Scheduler::choose(CallShape call_shape) {
  const bool has_ll = caps_.ll_payload_bytes > 0;
  if (!has_ll && !has_several_algorithms(call_shape.collective, topology_.hosts())) return {};
  call_shape = rounded(call_shape);
  const std::scoped_lock lock(mutex_);
  if (const auto known = choices_.find(call_shape); known != choices_.end()) return known->second;
  return choices_[call_shape] = rank_candidates(call_shape).front().choice;
}

std::vector<Candidate> Scheduler::candidates(const CallShape& call_shape) {
  const std::scoped_lock lock(mutex_);
  return rank_candidates(rounded(call_shape));
}

std::string_view Scheduler::objection_to(Algorithm algorithm, const CallShape& call_shape) const {
  const Hosts& hosts = topology_.hosts();
  const Collective collective = call_shape.collective;
  const bool must_reproduce = caps_.is_reproducible && reduces(collective);
  const bool must_fold_once = quantises(call_shape.compression) && hosts.count() > 1 &&
                              collective == Collective::kAllReduce;
  const auto why_impossible = [&](Algorithm which) -> std::string_view {
    const AlgorithmDescriptor& other = descriptor_of(which);
    if (!other.supports(collective, hosts)) return "it has no form of this call";
    if (must_reproduce && !other.is_reproducible) return "its sums are not reproducible";
    if (must_fold_once && other.folds_on_every_rank) return "ranks would round differently";
    return "";
  };
  if (const std::string_view reason = why_impossible(algorithm); !reason.empty()) return reason;
  if (caps_.forced && why_impossible(*caps_.forced).empty()) {
    return algorithm == *caps_.forced ? "" : "MYCOLL_ALGO forces another";
  }
  const AlgorithmDescriptor& descriptor = descriptor_of(algorithm);
  if (descriptor.is_only_for_reproducible_sums && (!must_reproduce || hosts.count() == 1)) {
    return "it is for reproducible sums across hosts";
  }
  const auto keeps_to_cables = [&](Algorithm which) {
    return descriptor_of(which).joins_consecutive_hosts && why_impossible(which).empty();
  };
  if (!hosts.is_switched() && !keeps_to_cables(algorithm) &&
      std::ranges::any_of(kAlgorithms, keeps_to_cables)) {
    return "it would send between hosts that no cable joins";
  }
  if (descriptor.connects_all_pairs && has_several_algorithms(collective, hosts) &&
      hosts.count() > 1 && hosts.ranks() > kMostRanksFullyConnected) {
    return "it would connect every pair of ranks";
  }
  return "";
}

std::vector<Candidate> Scheduler::rank_candidates(const CallShape& call_shape) {
  std::vector<Candidate> all;
  for (const Algorithm algorithm : kAlgorithms) {
    if (const std::string_view objection = objection_to(algorithm, call_shape);
        !objection.empty()) {
      all.push_back({{algorithm}, objection, {}});
    } else {
      add_variants(call_shape, algorithm, all);
    }
  }
  if (topology_.hosts().ranks() <= kMostRanksSimulated && topology_.has_links_within_hosts())
    simulate_close_candidates(call_shape, all);
  const auto time_of = [&](const Candidate& candidate) { return cost_of(candidate, call_shape); };
  const double good_enough = kLeastGain * time_of(*std::ranges::min_element(all, {}, time_of));
  const auto chosen = std::ranges::find_if(
      all, [&](const Candidate& candidate) { return time_of(candidate) <= good_enough; });
  if (chosen != all.begin()) std::iter_swap(all.begin(), chosen);
  return all;
}

// Candidates that differ only in their channels share the correction of the best among them.
void Scheduler::simulate_close_candidates(const CallShape& call_shape,
                                          std::vector<Candidate>& all) const {
  const auto kind_of = [](const Candidate& one) {
    return std::pair(one.choice.algorithm, one.choice.protocol);
  };
  std::multimap<double, const Candidate*> by_time;
  for (const Candidate& one : all) by_time.emplace(one.estimate.microseconds, &one);
  std::vector<const Candidate*> best_of_kinds;  // The fastest first.
  for (const auto& entry : by_time) {
    const Candidate* one = entry.second;
    const auto is_alike = [&](const Candidate* other) { return kind_of(*other) == kind_of(*one); };
    if (one->objection.empty() && std::ranges::none_of(best_of_kinds, is_alike))
      best_of_kinds.push_back(one);
  }
  const double close = kModelError * by_time.begin()->first;
  if (best_of_kinds.size() < 2 || best_of_kinds[1]->estimate.microseconds > close) return;

  double fastest = std::numeric_limits<double>::infinity();
  for (const Candidate* best : best_of_kinds) {
    // A candidate that is not close must still not win merely because it has not been corrected.
    const double estimate = best->estimate.microseconds;
    if (estimate > close && estimate > kLeastGain * fastest) break;
    const Workload& workload =
        workloads_.at(request_for(call_shape, best->choice.algorithm, topology_));
    const bool is_quick = workload.stages_in(call_shape, best->choice) <= kMostStagesSimulated;
    const double time = is_quick ? simulate(call_shape, best->choice, caps_, topology_) : estimate;
    fastest = std::min(fastest, time);
    for (Candidate& one : all) {
      if (kind_of(one) == kind_of(*best)) one.correction = time / estimate;
    }
  }
}

std::vector<Protocol> Scheduler::protocols_for(const CallShape& call_shape, Algorithm algorithm,
                                               const Workload& workload) const {
  const uint32_t widening = widening_of(call_shape.dtype, workload.has_partials());
  if (caps_.ll_payload_bytes < widening * kSlotGranule) return {Protocol::kSimple};
  const auto pricing_for = [&](Protocol protocol) {
    return workload.pricing_for(call_shape, {algorithm, protocol});
  };
  const auto is_allowed = [&](Protocol protocol) {
    return topology_.hosts().count() == 1 || suits_network(pricing_for(protocol), call_shape);
  };
  const bool has_ll128 = caps_.ll128_payload_bytes > 0 && widening == 1 &&
                         is_allowed(Protocol::kLl128) && topology_.supports_ll128();
  const Protocol ll_if_allowed = is_allowed(Protocol::kLl) ? Protocol::kLl : Protocol::kSimple;
  if (caps_.forced_protocol == Protocol::kLl) return {ll_if_allowed};
  if (caps_.forced_protocol && (has_ll128 || *caps_.forced_protocol != Protocol::kLl128)) {
    return {*caps_.forced_protocol};
  }
  if (caps_.ll_limit != 0) {
    const bool is_small = pricing_for(Protocol::kSimple).part_bytes() <= caps_.ll_limit;
    return {is_small ? ll_if_allowed : Protocol::kSimple};
  }
  std::vector protocols{Protocol::kSimple};
  if (ll_if_allowed == Protocol::kLl) protocols.push_back(Protocol::kLl);
  // The two ends of a link must agree on the protocol without knowing whether the other parts of an
  // all_to_all are equal. If they are not, the interpreter runs it, and LL must pay there too.
  if (call_shape.collective == Collective::kAllToAll) {
    if (ll_if_allowed != Protocol::kLl) return protocols;
    CallShape uneven = call_shape;
    uneven.has_ragged_parts = true;
    const auto time_by = [&](Protocol protocol) {
      return workload.estimate(uneven, {algorithm, protocol}).microseconds;
    };
    if (time_by(Protocol::kSimple) <= kLeastGain * time_by(Protocol::kLl))
      return {Protocol::kSimple};
    return protocols;
  }
  // LL128 is a candidate only with a specialised kernel: the interpreter keeps too few 128-byte
  // lines in flight to gain by it.
  if (has_ll128 && pricing_for(Protocol::kLl128).kernel().family != KernelChoice::kInterpreter)
    protocols.push_back(Protocol::kLl128);
  return protocols;
}

void Scheduler::add_variants(const CallShape& call_shape, Algorithm algorithm,
                             std::vector<Candidate>& all) {
  const PlanRequest request = request_for(call_shape, algorithm, topology_);
  const Workload& workload = workloads_.try_emplace(request, request, caps_).first->second;

  for (const Protocol protocol : protocols_for(call_shape, algorithm, workload)) {
    // Each channel gets a contiguous range of lanes, so a call too small to use all lanes would
    // leave some channels unused. Such a call gets one channel.
    const bool fills_lanes =
        workload.pricing_for(call_shape, {algorithm, protocol}).passes() >= caps_.passes_at_once;
    for (int channels = 1; channels <= (fills_lanes ? workload.most_channels() : 1); ++channels) {
      const Choice choice{algorithm, protocol, channels};
      all.push_back({choice, "", workload.estimate(call_shape, choice)});
    }
  }
}

}  // namespace mycoll
