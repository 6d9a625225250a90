#include "backend/describe.h"

#include <algorithm>

#include "base/layout/signature.h"

namespace mycoll::backend {
namespace {

// The element counts that cut `whole` into one `part` for each rank. Only the totals are checked,
// not the shapes, since callers may stack or concatenate the parts.
std::vector<int64_t> equal_parts(const Operation& operation, const char* whole_name,
                                 const at::Tensor& whole, const at::Tensor& part, int ranks) {
  require(whole.numel() == part.numel() * ranks, name_of(operation.call().collective), ": the ",
          whole_name, " has ", whole.numel(), " elements, but needs ", part.numel(),
          " for each of ", ranks, " ranks");
  std::vector<int64_t> counts(ranks, part.numel());
  return counts;
}

std::vector<int64_t> parts_by_rows(const char* name, const at::Tensor& tensor,
                                   std::vector<int64_t> splits, int ranks) {
  const int64_t rows = tensor.dim() == 0 ? 1 : tensor.size(0);
  if (splits.empty()) {
    require(rows % ranks == 0, "all_to_all: the ", name, "'s ", rows,
            " rows do not divide equally among ", ranks, " ranks");
    splits.assign(ranks, rows / ranks);
  }
  require(std::ssize(splits) == ranks, "all_to_all: got ", splits.size(), ' ', name,
          " split sizes for ", ranks, " ranks");
  int64_t rows_left = rows;
  for (const int64_t split : splits) {
    rows_left = split >= 0 && rows_left >= split ? rows_left - split : -1;
  }
  require(rows_left == 0, "all_to_all: the ", name, " split sizes ", c10::IntArrayRef(splits),
          " do not add up to its ", rows, " rows");
  for (int64_t& split : splits) split *= tensor.numel() / std::max<int64_t>(rows, 1);
  return splits;
}

}  // namespace

Operation describe_all_reduce(const at::Tensor& tensor, const c10d::ReduceOp& op) {
  Operation operation(Collective::kAllReduce);
  operation.update(tensor, true, true);
  operation.reduce_with(op);
  return operation;
}

Operation describe_gathering(Operation operation, const at::Tensor& output, const at::Tensor& input,
                             int ranks) {
  operation.read(input);
  operation.write(output);
  operation.split_output(equal_parts(operation, "output", output, input, ranks));
  return operation;
}

Operation describe_reduce_scatter(const at::Tensor& output, const at::Tensor& input,
                                  const c10d::ReduceOp& op, int ranks) {
  Operation operation(Collective::kReduceScatter);
  operation.read(input);
  operation.split_input(equal_parts(operation, "input", input, output, ranks));
  operation.write(output);
  operation.reduce_with(op);
  return operation;
}

Operation describe_all_to_all(const at::Tensor& output, const at::Tensor& input,
                              const std::vector<int64_t>& output_splits,
                              const std::vector<int64_t>& input_splits, int ranks) {
  Operation operation(Collective::kAllToAll);
  operation.read(input);
  operation.split_input(parts_by_rows("input", input, input_splits, ranks));
  operation.write(output);
  operation.split_output(parts_by_rows("output", output, output_splits, ranks));
  return operation;
}

Operation describe_message(Collective direction, const at::Tensor& tensor, int peer, int tag) {
  require(tag != kReservedTag && tag != kMonitoredBarrierTag, name_of(direction), ": tag ", tag,
          " is reserved");
  Operation operation(direction, peer, tag);
  if (direction == Collective::kSend) {
    operation.read(tensor);
  } else {
    operation.write(tensor);
  }
  return operation;
}

Operation describe_lists(Operation operation, c10::ArrayRef<at::Tensor> outputs,
                         c10::ArrayRef<at::Tensor> inputs) {
  for (const at::Tensor& input : inputs) operation.read(input);
  for (const at::Tensor& output : outputs) operation.write(output);
  return operation;
}

}  // namespace mycoll::backend
