// Operations for the calls whose tensors need checks of shape or cutting into parts.
#pragma once

#include <vector>

#include "backend/operation.h"
#include "base/error.h"

namespace mycoll::backend {

// torch wraps arguments in lists, a relic of driving several GPUs from one process.
template <class T>
const T& only(const std::vector<T>& list) {
  require(list.size() == 1, "expected one tensor or list for each rank, but got ", list.size());
  return list[0];
}

Operation describe_all_reduce(const at::Tensor& tensor, const c10d::ReduceOp& op);

// all_gather, or gather on its root, into one tensor.
Operation describe_gathering(Operation operation, const at::Tensor& output, const at::Tensor& input,
                             int ranks);

Operation describe_reduce_scatter(const at::Tensor& output, const at::Tensor& input,
                                  const c10d::ReduceOp& op, int ranks);

// Splits count rows, and are empty for equal parts.
Operation describe_all_to_all(const at::Tensor& output, const at::Tensor& input,
                              const std::vector<int64_t>& output_splits,
                              const std::vector<int64_t>& input_splits, int ranks);

Operation describe_message(Collective direction, const at::Tensor& tensor, int peer, int tag);

Operation describe_lists(Operation operation, c10::ArrayRef<at::Tensor> outputs,
                         c10::ArrayRef<at::Tensor> inputs);

}  // namespace mycoll::backend
