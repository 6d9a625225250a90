// Builds the Operation for each kind of c10d call: checks the tensors' sizes and cuts them into
// parts. All these functions throw a UsageError for bad arguments.
#pragma once

#include <vector>

#include "backend/operation.h"
#include "base/error.h"

namespace mycoll::backend {

// The single element of `list`. torch wraps arguments in lists, a relic of driving several GPUs
// from one process.
template <class T>
const T& only(const std::vector<T>& list) {
  require(list.size() == 1, "expected one tensor or list for each rank, but got ", list.size());
  return list[0];
}

Operation describe_all_reduce(const at::Tensor& tensor, const c10d::ReduceOp& op);

// Adds the tensors to `operation`, which is an all_gather, or a gather on its root. `output` is one
// tensor with an equal part for each rank.
Operation describe_gathering(Operation operation, const at::Tensor& output, const at::Tensor& input,
                             int ranks);

Operation describe_reduce_scatter(const at::Tensor& output, const at::Tensor& input,
                                  const c10d::ReduceOp& op, int ranks);

// all_to_all on single tensors. The splits count rows of dimension 0, and are empty for equal
// parts.
Operation describe_all_to_all(const at::Tensor& output, const at::Tensor& input,
                              const std::vector<int64_t>& output_splits,
                              const std::vector<int64_t>& input_splits, int ranks);

// A send or a receive, as `direction` says.
Operation describe_message(Collective direction, const at::Tensor& tensor, int peer, int tag);

// Adds each tensor of the lists to `operation` as one part.
Operation describe_lists(Operation operation, c10::ArrayRef<at::Tensor> outputs,
                         c10::ArrayRef<at::Tensor> inputs);

}  // namespace mycoll::backend
