#include "backend/sparse.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/tensor.h>
#include <c10/util/hash.h>

#include <numeric>
#include <utility>
#include <vector>

#include "backend/describe.h"

namespace mycoll::backend {
namespace {

class CompletedWork final : public c10d::Work {
 public:
  CompletedWork(int rank, const at::Tensor& result)
      : Work(rank, c10d::OpType::ALLREDUCE),
        future_(c10::make_intrusive<c10::ivalue::Future>(
            c10::ListType::ofTensors(),
            result.is_cuda() ? std::vector{result.device()} : std::vector<at::Device>())) {
    future_->markCompleted(std::vector{result});
    finish();
  }

  // The future makes the current stream wait, if there is one.
  void synchronize() override { future_->wait(); }
  std::vector<at::Tensor> result() override { return future_->value().toTensorVector(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }

 private:
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

// Every rank's rows, in rank order.
at::Tensor gather_rows(Dispatcher& dispatcher, const at::Tensor& rows,
                       const std::vector<int64_t>& counts) {
  std::vector<int64_t> shape = rows.sizes().vec();
  shape[0] = std::reduce(counts.begin(), counts.end());
  at::Tensor all = rows.new_empty(shape);
  Operations gather;
  gather.push_back(
      describe_lists(Operation(Collective::kAllGather), all.split_with_sizes(counts), rows));
  dispatcher.check(gather[0]);
  dispatcher.run(gather);
  return all;
}

// Also makes sure that the ranks agree on all that the gathers' own signatures do not cover.
std::vector<int64_t> exchange_counts(Dispatcher& dispatcher, const at::Tensor& entries,
                                     c10d::ReduceOp::RedOpType op) {
  const Roster& roster = dispatcher.communicator().roster();
  const auto digest = static_cast<int64_t>(
      c10::get_hash(entries.sizes().vec(), entries.sparse_dim(), static_cast<int>(op)));
  const at::Tensor ours = at::tensor({entries._nnz(), digest}).to(entries.device());
  const at::Tensor all =
      gather_rows(dispatcher, ours.unsqueeze(0), std::vector<int64_t>(roster.ranks, 1)).cpu();
  dispatcher.communicator().throw_if_cuda_failed();

  const auto cards = all.accessor<int64_t, 2>();
  std::vector<int64_t> counts;
  for (int rank = 0; rank < roster.ranks; ++rank) {
    require(cards[rank][1] == digest, "all_reduce: ", roster.name(roster.rank),
            " has a sparse tensor of shape ", entries.sizes(), ", but ", roster.name(rank),
            " has another shape, number of sparse dimensions or op");
    counts.push_back(cards[rank][0]);
  }
  return counts;
}

}  // namespace

WorkPtr all_reduce_sparse(Dispatcher& dispatcher, const at::Tensor& tensor,
                          const c10d::ReduceOp& op) {
  const at::ScalarType type = tensor.scalar_type();
  const bool is_average = op.op_ == c10d::ReduceOp::AVG;
  require(op.op_ == c10d::ReduceOp::SUM || (is_average && !at::isIntegralType(type, true)),
          "all_reduce: sparse tensors take only SUM, or AVG if they are floating-point");

  const at::NoGradGuard unseen_by_autograd;
  const at::Tensor entries = tensor.detach().coalesce();
  const std::vector<int64_t> counts = exchange_counts(dispatcher, entries, op.op_);
  const at::Tensor indices = gather_rows(dispatcher, entries._indices().t(), counts).t();
  const at::Tensor values =
      gather_rows(dispatcher, entries._values(), counts).to(at::toOpMathType(type));

  const at::Tensor sum = at::_sparse_coo_tensor_unsafe(indices, values, tensor.sizes(),
                                                       values.options().layout(at::kSparse))
                             .coalesce();
  if (is_average) sum._values().div_(std::ssize(counts));
  tensor.copy_(sum.to(type));
  return c10::make_intrusive<CompletedWork>(dispatcher.communicator().roster().rank, tensor);
}

}  // namespace mycoll::backend
