#include "backend/work/param_comms.h"

#include <numeric>
#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>

namespace mycoll::backend {
namespace {

const char* param_comms_name(c10d::OpType type, Collective collective) {
  if (type == c10d::OpType::_ALLGATHER_BASE) return "_allgather_base";
  if (type == c10d::OpType::_REDUCE_SCATTER_BASE) return "_reduce_scatter_base";
  if (type == c10d::OpType::ALLREDUCE_COALESCED) return "allreduce_coalesced";
  if (type == c10d::OpType::ALLTOALL_BASE) return "all_to_allv";
  if (type == c10d::OpType::COALESCED) {
    return collective == Collective::kAllGather ? "allgather_into_tensor_coalesced"
                                                : "reduce_scatter_tensor_coalesced";
  }
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are literals.
  return collective == Collective::kAllReduce ? "allreduce" : name_of(collective).data();
}

// The distance between consecutive members' global ranks, or -1 if it varies.
int stride_of(const GroupRanks& members) {
  if (members.ranks == 1) return 0;
  const int stride = members.global_rank_of(1) - members.global_rank_of(0);
  for (int rank = 2; rank < members.ranks && !members.global_ranks.empty(); ++rank) {
    if (members.global_rank_of(rank) - members.global_rank_of(rank - 1) != stride) return -1;
  }
  return stride;
}

}  // namespace

void with_param_comms(const c10d::Backend& backend, const GroupRanks& members, const CallInfo& info,
                      [[maybe_unused]] bool is_async, const Operations& operations,
                      c10::function_ref<void()> action) {
  if (operations.empty() || !at::hasCallbacks()) return action();
  const Operation& first = operations.front();
  const Collective collective = first.call().collective;
  const at::ScalarType dtype = first.held().empty() ? at::kByte : first.held()[0].scalar_type();

  std::vector<at::Tensor> inputs;
  std::vector<int64_t> input_counts;
  std::vector<int64_t> output_counts;
  for (const Operation& operation : operations) {
    if (operation.held().empty()) continue;
    const int64_t element_bytes = inputs.emplace_back(operation.held().front()).element_size();
    const Call& call = operation.call();
    for (const Span& part : is_in_place(collective) ? call.outputs : call.inputs) {
      input_counts.push_back(static_cast<int64_t>(part.bytes) / element_bytes);
    }
    for (const Span& part : call.outputs) {
      output_counts.push_back(static_cast<int64_t>(part.bytes) / element_bytes);
    }
  }
  const int64_t input_count = std::reduce(input_counts.begin(), input_counts.end());
  const int64_t output_count = std::reduce(output_counts.begin(), output_counts.end());
  if (collective != Collective::kAllToAll) input_counts = output_counts = {};

  const bool is_message = is_point_to_point(collective);
  const auto sequence = std::tuple(static_cast<int64_t>(info.number), is_message);
  const auto group = std::tuple(backend.getGroupUid(), backend.getGroupDesc());
  const int rank = is_message ? static_cast<int>(first.call().root) : members.rank;
  const char* name = param_comms_name(info.type, collective);
  const int first_rank = members.global_rank_of(0);
  const int stride = stride_of(members);
#ifdef RECORD_PARAM_COMMS_DATA_WITH_ASYNC_OP
  RECORD_PARAM_COMMS_DATA_WITH_ASYNC_OP(sequence, group, inputs, results_of(operations), rank, name,
                                        input_count, output_count, dtype, input_counts,
                                        output_counts, first_rank, stride, members.ranks, is_async);
#else
  RECORD_PARAM_COMMS_DATA(sequence, group, inputs, results_of(operations), rank, name, input_count,
                          output_count, dtype, input_counts, output_counts, first_rank, stride,
                          members.ranks);
#endif
  action();
}

}  // namespace mycoll::backend
