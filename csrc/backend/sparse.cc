#include "backend/sparse.h"

#include <ATen/OpMathType.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/tensor.h>
#include <c10/util/hash.h>

#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "backend/describe.h"

namespace mycoll::backend {
namespace {

class SparseSum {
 public:
  SparseSum(const at::Tensor& tensor, bool is_average, const Roster& roster)
      : roster_(roster),
        tensor_(tensor),
        replaced_{tensor._indices(), tensor._values()},
        is_average_(is_average) {
    const at::Tensor entries = tensor.detach().coalesce();
    indices_.own = entries._indices().t().contiguous();
    values_.own = entries._values().contiguous();
    // Of all that the gathers' own signatures do not cover.
    digest_ =
        static_cast<int64_t>(c10::get_hash(tensor.sizes().vec(), tensor.sparse_dim(), is_average));
    cards_.own = at::tensor({entries._nnz(), digest_}).to(tensor.device());
    cards_.all = cards_.own.new_empty({roster.ranks, 2});
  }

  [[nodiscard]] Operation gather_counts() const {
    return describe_gathering(Operation(Collective::kAllGather), cards_.all, cards_.own,
                              roster_.ranks);
  }

  // These two are for after that.
  Operations gather_entries() {
    Operations gathers;
    for (Rows* rows : {&indices_, &values_}) {
      gathers.emplace_back(Collective::kAllGather).read(rows->own);
      gathers.back().write_later(roster_.ranks, [this, rows] { return make_room(*rows); });
    }
    return gathers;
  }

  void add_up() const {
    const at::AutoDispatchBelowADInplaceOrView unseen_by_autograd;
    const at::Tensor wide = values_.all.to(at::toOpMathType(tensor_.scalar_type()));
    const at::Tensor sum = at::_sparse_coo_tensor_unsafe(indices_.all.t(), wide, tensor_.sizes(),
                                                         wide.options().layout(at::kSparse))
                               .coalesce();
    if (is_average_) sum._values().div_(roster_.ranks);
    tensor_.copy_(sum.to(tensor_.scalar_type()));
  }

 private:
  struct Rows {
    at::Tensor own;
    at::Tensor all;  // Every rank's, in rank order.
  };

  std::vector<at::Tensor> make_room(Rows& rows) const {
    const at::Tensor on_host = cards_.all.cpu();
    const auto cards = on_host.accessor<int64_t, 2>();
    std::vector<int64_t> counts;
    for (int rank = 0; rank < roster_.ranks; ++rank) {
      if (cards[rank][1] != digest_) {
        throw Fault(concat("ranks disagree: ", roster_.name(roster_.rank),
                           " is in all_reduce of a sparse tensor of shape ", tensor_.sizes(),
                           ", but ", roster_.name(rank), " has another shape, sparse_dim() or op"));
      }
      counts.push_back(cards[rank][0]);
    }
    std::vector<int64_t> shape = rows.own.sizes().vec();
    shape[0] = std::reduce(counts.begin(), counts.end());
    rows.all = rows.own.new_empty(shape);
    return rows.all.split_with_sizes(counts);
  }

  const Roster& roster_;
  at::Tensor tensor_;
  std::vector<at::Tensor>
      replaced_;  // Kept, as freeing them on the engine's thread may need the GIL.
  bool is_average_;
  int64_t digest_;
  Rows cards_;  // A rank's number of entries, and its digest.
  Rows indices_;
  Rows values_;
};

class CompletedCudaWork final : public c10d::Work {
 public:
  CompletedCudaWork(int rank, const at::Tensor& result, Duration duration)
      : Work(rank, c10d::OpType::ALLREDUCE),
        duration_(duration),
        future_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(),
                                                         std::vector{result.device()})) {
    future_->markCompleted(std::vector{result});
    finish();
  }

  void synchronize() override {
    future_->wait();  // Makes the current stream wait.
    Work::synchronize();
  }
  std::vector<at::Tensor> result() override { return future_->value().toTensorVector(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }
  [[nodiscard]] float getDuration() const override { return duration_.count(); }

 private:
  std::chrono::duration<float, std::milli> duration_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace

WorkPtr all_reduce_sparse(Dispatcher& dispatcher, const at::Tensor& tensor,
                          const c10d::ReduceOp& op) {
  const bool is_average = op.op_ == c10d::ReduceOp::AVG;
  require(op.op_ == c10d::ReduceOp::SUM ||
              (is_average && !at::isIntegralType(tensor.scalar_type(), true)),
          "all_reduce: sparse tensors take only SUM, or AVG if they are floating-point");

  const Clock::time_point started = Clock::now();
  const Roster& roster = dispatcher.communicator().roster();
  const auto sum = std::make_shared<SparseSum>(tensor, is_average, roster);
  Operations operations = sum->gather_entries();
  operations.insert(operations.begin(), sum->gather_counts());
  if (tensor.is_cpu()) {
    operations.front().set_results({tensor});
    operations.back().finish_with([sum] { sum->add_up(); });
    return dispatcher.start(std::move(operations), c10d::OpType::ALLREDUCE);
  }

  for (Operation& operation : operations) {
    try {
      operation.make_outputs_now();
    } catch (const Fault& fault) {
      dispatcher.communicator().abort(fault.what());
      dispatcher.communicator().throw_if_failed();  // An earlier report explains it better.
    }
    Operations alone;
    alone.push_back(std::move(operation));
    dispatcher.run(alone);
  }
  sum->add_up();
  return c10::make_intrusive<CompletedCudaWork>(roster.rank, tensor, Clock::now() - started);
}

}  // namespace mycoll::backend
