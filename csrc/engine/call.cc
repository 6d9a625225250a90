#include "engine/call.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace mycoll {
namespace {

// How many inputs and outputs this rank must pass.
std::pair<size_t, size_t> buffer_counts(const Call& call, const GroupRanks& members) {
  const size_t all = members.ranks;
  const size_t all_if_root = call.root == members.rank ? all : 0;
  switch (call.collective) {
      // clang-format off
    case Collective::kAllGather:     return {1, all};
    case Collective::kGather:        return {1, all_if_root};
    case Collective::kReduceScatter: return {all, 1};
    case Collective::kScatter:       return {all_if_root, 1};
    case Collective::kAllToAll:      return {all, all};
    case Collective::kAllReduce:
    case Collective::kReduce:        return {call.inputs.empty() ? 0 : 1, 1};
    case Collective::kSend:          return {1, 0};
    case Collective::kBarrier:       return {0, 0};
    default:                         return {0, 1};
      // clang-format on
  }
}

}  // namespace

uint64_t Call::bytes() const {
  const auto sum_of = [](const std::vector<Span>& spans) {
    uint64_t sum = 0;
    for (const Span& span : spans) sum += span.bytes;
    return sum;
  };
  return std::max(sum_of(inputs), sum_of(outputs));
}

Call out_of_band_barrier() {
  Call call;
  call.is_out_of_band = true;
  return call;
}

Call empty_message(Collective direction, int peer, int tag) {
  Call call;
  call.collective = direction;
  (direction == Collective::kSend ? call.inputs : call.outputs).resize(1);
  call.root = peer;
  call.tag = tag;
  return call;
}

void validate(const Call& call, const GroupRanks& members) {
  const std::string_view name = name_of(call.collective);
  const bool from_anyone = call.collective == Collective::kRecv && call.root == kAnyRank;
  require(from_anyone || (call.root >= 0 && call.root < members.ranks), name, ": ",
          is_point_to_point(call.collective) ? "peer " : "root ", call.root,
          " is not a rank of this group of ", members.ranks);

  if (reduces(call.collective)) {
    require(call.reduction.is_factor_narrow || is_defined_on(call.reduction.op, call.dtype), name,
            ": ", name_of(call.reduction.op), " is not defined on ", name_of(call.dtype));
  }

  const auto [inputs, outputs] = buffer_counts(call, members);
  require(call.inputs.size() == inputs, name, ": got ", call.inputs.size(),
          " input tensors but needs ", inputs);
  require(call.outputs.size() == outputs, name, ": got ", call.outputs.size(),
          " output tensors but needs ", outputs);

  if (inputs == 0 || outputs == 0) return;
  const size_t size = size_of(call.dtype);
  if (has_root(call.collective)) {
    const std::vector<Span>& list = inputs == 1 ? call.outputs : call.inputs;
    for (const Span& part : list) {
      require(part.bytes == list[0].bytes, name,
              ": the list's tensors must have one size, but have ", list[0].bytes / size, " and ",
              part.bytes / size, " elements");
    }
  }
  const Span& kept_input = call.inputs[inputs == 1 ? 0 : members.rank];
  const Span& kept_output = call.outputs[outputs == 1 ? 0 : members.rank];
  require(kept_input.bytes == kept_output.bytes, name, ": this rank's own part has ",
          kept_input.bytes / size, " elements in the input but ", kept_output.bytes / size,
          " in the output");
}

}  // namespace mycoll
