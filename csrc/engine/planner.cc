#include "engine/planner.h"

#include <algorithm>

namespace mycoll {
namespace {

Span in_place_buffer(const Call& call) {
  return is_in_place(call.collective) && !call.outputs.empty() ? call.outputs[0] : Span{};
}

uint64_t largest_part(const Call& call) {
  uint64_t bytes = 0;
  for (const std::vector<Span>* spans : {&call.inputs, &call.outputs}) {
    for (const Span& span : *spans) bytes = std::max(bytes, span.bytes);
  }
  return bytes;
}

bool has_ragged_parts(const Call& call) {
  if (call.outputs.empty()) return false;
  if (!are_all_sizes_known(call.collective)) return largest_part(call) % kPackBytes != 0;
  const std::vector<Span>& parts =
      call.collective == Collective::kReduceScatter ? call.inputs : call.outputs;
  return std::ranges::any_of(parts, [&](const Span& part) {
    return part.bytes != parts[0].bytes || part.bytes % kPackBytes != 0;
  });
}

KernelChoice kernel_for(const Job& job, const CallShape& call_shape, const ExecutorCaps& caps) {
  KernelInputs inputs{job.dtype, job.parts.front(), widening_of(job.dtype, job.plan().has_partials),
                      static_cast<int>(job.plans.size()), call_shape.has_ragged_parts};
  // The chunks of an in-place call's buffer differ in size by design, and the first is the longest.
  const size_t distinct_parts = is_in_place(call_shape.collective) ? 1 : job.parts.size();
  for (const Part& part : std::span(job.parts).first(distinct_parts)) {
    inputs.has_ragged_parts |= part.bytes != job.parts.front().bytes;
    inputs.is_aligned &= is_pack_aligned(part.data);
    if (part.bytes > inputs.longest_part.bytes) inputs.longest_part = part;
  }
  if (call_shape.collective == Collective::kAllReduce && job.first_output != 0) {
    // The direct kernels can handle an incomplete last pack only in place.
    inputs.is_aligned &=
        is_pack_aligned(job.parts[job.first_output].data) && !inputs.has_ragged_parts;
  }
  return choose_kernel(job.plan().shape, inputs, caps);
}

Coding coding_for(const Call& call, uint32_t seed, const Scheduler& scheduler) {
  const Compression mode = call.applied_compression();
  return {.seed = seed,
          .least_part_bytes = scheduler.caps().least_coded_part,
          .dtype = call.dtype,
          .mode = mode,
          .quantises_results = quantises(mode) && call.collective == Collective::kAllReduce &&
                               scheduler.topology().hosts().count() > 1};
}

}  // namespace

std::vector<int> peers_of(std::span<const Job> jobs) {
  std::vector<int> peers;
  for (const Job& job : jobs) {
    for (const Plan& plan : job.plans) {
      for (const Operand& operand : plan.operands) {
        if (operand.kind == OperandKind::kPeer) peers.push_back(operand.index);
      }
    }
  }
  std::ranges::sort(peers);
  peers.erase(std::unique(peers.begin(), peers.end()), peers.end());
  return peers;
}

uint64_t identity_of(const Call& call, uint32_t number, Sequence sequence) {
  if (is_point_to_point(call.collective)) {
    return CallIdentity{number,          Collective::kSend,     call.dtype,
                        ReduceOp::kNone, CallIdentity::kNoPeer, sequence}
        .pack();
  }
  return CallIdentity{number,
                      call.collective,
                      call.dtype,
                      call.reduction.op,
                      static_cast<int>(call.root),
                      call.on_behalf_of ? Sequence::kSetUp : sequence,
                      call.agreed_compression()}
      .pack();
}

Signature summary_of(const Call& call, uint32_t number, Sequence sequence) {
  const int root = call.root == kAnyRank ? CallIdentity::kNoPeer : static_cast<int>(call.root);
  return {CallIdentity{number, call.collective, call.dtype, call.reduction.op, root, sequence,
                       call.agreed_compression()}
              .pack(),
          call.collective == Collective::kAllToAll ? Signature::kSizedByPart : largest_part(call)};
}

// A send or receive is priced as a broadcast, which is the same transfer in a group of two ranks.
CallShape call_shape_of(const Call& call) {
  return {
      .collective = is_point_to_point(call.collective) ? Collective::kBroadcast : call.collective,
      .dtype = reduces(call.collective) ? call.dtype : Dtype::kOpaque,
      .bytes = largest_part(call),
      .scales_inputs = call.reduction.op == ReduceOp::kPremulSum,
      .has_ragged_parts = has_ragged_parts(call),
      .compression = call.agreed_compression()};
}

Job Planner::prepare(const Call& call, uint32_t number) {
  const bool in_place = is_in_place(call.collective);
  const Span whole = in_place_buffer(call);
  const ExecutorCaps& caps = scheduler_.caps();
  const CallShape call_shape = call_shape_of(call);
  const bool has_choice = are_all_sizes_known(call.collective);
  const Choice choice = has_choice ? scheduler_.choose(call_shape) : Choice();

  Job job;
  job.plans = plans_for(call, call_shape, choice);
  job.lanes = caps.lanes;
  job.signature = {identity_of(call, number, sequence_),
                   in_place ? whole.bytes : Signature::kSizedByPart};
  job.awaited = call.on_behalf_of.value_or(
      AwaitedCall{summary_of(call, number, sequence_), call.blocks_program});
  job.dtype = call_shape.dtype;
  job.reduction = call.reduction;
  job.timeout = call.timeout;
  job.coding = coding_for(call, scramble(number) + scramble(~rank_), scheduler_);

  const uint32_t widening = widening_of(job.dtype, job.plan().has_partials);
  const auto sliced = [&](const Span& span) {
    Protocol protocol = choice.protocol;
    if (!has_choice && caps.ll_payload_bytes > 0) {
      // The two ends of a link share only this part's size, so nothing else may decide its
      // protocol.
      protocol = scheduler_.choose({call_shape.collective, call_shape.dtype, span.bytes}).protocol;
    }
    return slice_part(caps, protocol, span.data, span.bytes, widening);
  };

  if (in_place) {
    const uint64_t chunks = job.plan().chunks;
    const uint64_t stride = chunk_bytes_of(whole.bytes, job.plan().chunks);
    const auto add_chunks = [&](std::byte* buffer) {
      const Part first = sliced({buffer, stride});
      for (uint64_t chunk = 0; chunk < chunks; ++chunk) {
        Part& part = job.parts.emplace_back(first);
        if (chunk == 0) continue;
        const uint64_t begin = std::min(chunk * stride, whole.bytes);
        part.data += begin;
        part.bytes = std::min(stride, whole.bytes - begin);
      }
    };
    job.parts.reserve(chunks * (1 + call.inputs.size()));
    if (!call.inputs.empty()) add_chunks(call.inputs[0].data);
    job.first_output = job.parts.size();
    add_chunks(whole.data);
  } else {
    job.parts.reserve(call.inputs.size() + call.outputs.size());
    for (const Span& span : call.inputs) job.parts.push_back(sliced(span));
    job.first_output = job.parts.size();
    for (const Span& span : call.outputs) job.parts.push_back(sliced(span));
  }
  for (const Part& part : job.parts) {
    job.slices = std::max(job.slices, part.slice_count());
    job.may_code |= is_floating(call.dtype) && may_be_coded(part, widening);
  }
  if (caps.specialises) job.kernel = kernel_for(job, call_shape, caps);
  job.multicasts = caps.multicasts && choice.protocol == Protocol::kSimple &&
                   sends_a_part_to_all(job.plan().shape);
  return job;
}

std::span<const Plan> Planner::plans_for(const Call& call, const CallShape& call_shape,
                                         const Choice& choice) {
  PlanRequest request = request_for(call_shape, choice.algorithm, scheduler_.topology());
  request.collective = call.collective;
  request.rank = rank_;
  request.root = static_cast<int>(call.root);
  std::vector<Plan>& plans = plans_[request];
  plans.reserve(kMostChannels);  // Earlier jobs point into it, so it must never reallocate.
  for (request.channel = static_cast<int>(plans.size()); request.channel < choice.channels;
       ++request.channel) {
    plans.push_back(make_plan(request));
  }
  return std::span(plans).first(choice.channels);
}

}  // namespace mycoll
