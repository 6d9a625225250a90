#include "engine/planner.h"

#include <algorithm>

#include "base/link_layout.h"

namespace mycoll {
namespace {

Span in_place_buffer(const Call& call) {
  return is_in_place(call.collective) && !call.outputs.empty() ? call.outputs[0] : Span{};
}

}  // namespace

std::vector<int> peers_of(std::span<const Job> jobs) {
  std::vector<int> peers;
  for (const Job& job : jobs) {
    for (const Plan& plan : job.plans) {
      for (const Operand& operand : plan.operands) {
        if (operand.place == Place::kPeer) peers.push_back(operand.index);
      }
    }
  }
  std::ranges::sort(peers);
  peers.erase(std::unique(peers.begin(), peers.end()), peers.end());
  return peers;
}

uint64_t identity_of(const Call& call, uint32_t number) {
  if (call.stands_aside) number = kBarrierTag;  // It has no number among the collectives.
  if (is_point_to_point(call.collective) || call.stands_aside) {
    return CallIdentity{number, Collective::kSend, call.dtype, ReduceOp::kNone, 0}.pack();
  }
  return CallIdentity{number, call.collective, call.dtype, call.reduction.op,
                      static_cast<int>(call.root)}
      .pack();
}

Algorithm algorithm_for(const Call& call, const Hosts& hosts, const Policy& policy) {
  return choose_algorithm(policy, call.collective, hosts, in_place_buffer(call).bytes);
}

Job Planner::prepare(const Call& call, uint32_t number) {
  const bool in_place = is_in_place(call.collective);
  const Span whole = in_place_buffer(call);

  Job job;
  job.plans = plans_for(call);
  job.lanes = policy_.lanes;
  job.signature = {identity_of(call, number), in_place ? whole.bytes : Signature::kSizedByPart};
  job.dtype = reduces(call.collective) ? call.dtype : Dtype::kOpaque;
  job.reduction = call.reduction;

  const auto widening = static_cast<uint32_t>(
      job.plan().has_partials ? wide_size_of(job.dtype) / size_of(job.dtype) : 1);
  const auto sliced = [&](const Span& span) {
    return slice_part(policy_, call.collective, span.data, span.bytes, widening);
  };

  if (in_place) {
    const uint64_t chunks = job.plan().chunks;
    const uint64_t stride = round_up<uint64_t>(ceil_div(whole.bytes, chunks), kSlotGranule);
    job.parts.assign(chunks, sliced({whole.data, std::min(stride, whole.bytes)}));
    for (uint64_t chunk = 1; chunk < chunks; ++chunk) {
      const uint64_t begin = std::min(chunk * stride, whole.bytes);
      job.parts[chunk].data += begin;
      job.parts[chunk].bytes = std::min(stride, whole.bytes - begin);
    }
  } else {
    job.parts.reserve(call.inputs.size() + call.outputs.size());
    for (const Span& span : call.inputs) job.parts.push_back(sliced(span));
    job.first_output = job.parts.size();
    for (const Span& span : call.outputs) job.parts.push_back(sliced(span));
  }
  for (const Part& part : job.parts) job.slices = std::max(job.slices, part.slice_count());
  return job;
}

const std::vector<Plan>& Planner::plans_for(const Call& call) {
  PlanRequest request{.collective = call.collective,
                      .algorithm = algorithm_for(call, hosts_, policy_),
                      .rank = rank_,
                      .ranks = hosts_.ranks(),
                      .root = static_cast<int>(call.root),
                      .scales_inputs = call.reduction.op == ReduceOp::kPremulSum,
                      .hosts = &hosts_};
  std::vector<Plan>& plans = plans_[request];
  const int channels = channels_of(request.algorithm, hosts_);
  for (request.channel = static_cast<int>(plans.size()); request.channel < channels;
       ++request.channel) {
    plans.push_back(make_plan(request));
  }
  return plans;
}

}  // namespace mycoll
