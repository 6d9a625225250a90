#include "backend/sparse.h"

#include <ATen/OpMathType.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/tensor.h>
#include <c10/util/hash.h>

#include <bit>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "backend/describe.h"
#include "backend/work/blocking_work.h"
#include "backend/work/cuda_work.h"

namespace mycoll::backend {
namespace {

class SparseSum {
 public:
  SparseSum(const at::Tensor& tensor, bool is_average, const Communicator& group)
      : members_(group.members()),
        is_reproducible_(group.settings().is_reproducible),
        tensor_(tensor),
        replaced_{tensor._indices(), tensor._values()},
        is_average_(is_average) {
    const at::Tensor entries = tensor.detach().coalesce();
    indices_.own = entries._indices().t().contiguous();
    values_.own = entries._values().contiguous();
    // A hash of what ranks must agree on but the all_gathers' own signatures do not cover.
    digest_ =
        static_cast<int64_t>(c10::get_hash(tensor.sizes().vec(), tensor.sparse_dim(), is_average));
    headers_.own = at::tensor({entries._nnz(), digest_}).to(tensor.device());
    headers_.all = headers_.own.new_empty({members_.ranks, 2});
  }

  [[nodiscard]] Operation gather_counts() const {
    return describe_gathering(Operation(Collective::kAllGather), headers_.all, headers_.own,
                              members_.ranks);
  }

  // The all_gathers of the indices and of the values. They must run after gather_counts(), whose
  // result sizes their outputs.
  Operations gather_entries() {
    Operations gathers;
    for (Rows* rows : {&indices_, &values_}) {
      gathers.emplace_back(Collective::kAllGather).read(rows->own);
      gathers.back().write_later(members_.ranks, [this, rows] { return allocate_outputs(*rows); });
    }
    return gathers;
  }

  void add_up() const {
    const at::AutoDispatchBelowADInplaceOrView unseen_by_autograd;
    const at::Tensor sum = sum_over(0, members_.ranks);
    // Divides by a tensor: given a scalar, torch's CUDA kernel would multiply by its reciprocal,
    // which rounds differently.
    if (is_average_) sum._values().div_(sum._values().new_full({}, members_.ranks));
    tensor_.copy_(sum.to(tensor_.scalar_type()));
  }

 private:
  struct Rows {
    at::Tensor own;
    at::Tensor all;  // Every rank's, in rank order.
  };

  // Sums the entries of `ranks` ranks from `first_rank` on. Tensor::coalesce() adds duplicates in
  // an unspecified order, which matters for more than two ranks, so a reproducible sum recurses in
  // pairwise order.
  [[nodiscard]] at::Tensor sum_over(int first_rank, int ranks) const {
    if (is_reproducible_ && ranks > 2) {
      const int left = static_cast<int>(std::bit_floor(ranks - 1U));
      return sum_over(first_rank, left).add(sum_over(first_rank + left, ranks - left)).coalesce();
    }
    const auto first = counts_.begin() + first_rank;
    const int64_t begin = std::reduce(counts_.begin(), first);
    const int64_t count = std::reduce(first, first + ranks);
    const at::Tensor wide =
        values_.all.narrow(0, begin, count).to(at::toOpMathType(tensor_.scalar_type()));
    return at::_sparse_coo_tensor_unsafe(indices_.all.narrow(0, begin, count).t(), wide,
                                         tensor_.sizes(), wide.options().layout(at::kSparse))
        .coalesce();
  }

  std::vector<at::Tensor> allocate_outputs(Rows& rows) {
    const at::Tensor on_host = headers_.all.cpu();
    const auto headers = on_host.accessor<int64_t, 2>();
    counts_.clear();
    for (int rank = 0; rank < members_.ranks; ++rank) {
      if (headers[rank][1] != digest_) {
        throw Fault(concat("ranks disagree: ", members_.name(members_.rank),
                           " is in all_reduce of a sparse tensor of shape ", tensor_.sizes(),
                           ", but ", members_.name(rank),
                           " has another shape, sparse_dim() or op"));
      }
      counts_.push_back(headers[rank][0]);
    }
    std::vector<int64_t> shape = rows.own.sizes().vec();
    shape[0] = std::reduce(counts_.begin(), counts_.end());
    rows.all = rows.own.new_empty(shape);
    return rows.all.split_with_sizes(counts_);
  }

  const GroupRanks& members_;
  bool is_reproducible_;
  at::Tensor tensor_;
  // The tensor's old indices and values. Kept here, since freeing them on the engine's thread
  // could need the GIL.
  std::vector<at::Tensor> replaced_;
  bool is_average_;
  int64_t digest_;
  Rows headers_;                 // A rank's number of entries, and its digest.
  std::vector<int64_t> counts_;  // Of entries, by rank.
  Rows indices_;
  Rows values_;
};

class CompletedCudaWork final : public BlockingWork {
 public:
  CompletedCudaWork(Group group, const CallInfo& info, const at::Tensor& result, Duration duration)
      : BlockingWork(std::move(group), info, {result}, current_stream(result.device())),
        duration_(duration),
        future_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(),
                                                         std::vector{result.device()})) {
    future_->markCompleted(std::vector{result});
  }

  void synchronize() override {
    future_->wait();  // Makes the current stream wait.
    BlockingWork::synchronize();
  }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }
  [[nodiscard]] float getDuration() const override { return duration_.count(); }

 private:
  std::chrono::duration<float, std::milli> duration_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace

WorkPtr all_reduce_sparse(Dispatcher& dispatcher, const CallInfo& info, const at::Tensor& tensor,
                          const c10d::ReduceOp& op) {
  const bool is_average = op.op_ == c10d::ReduceOp::AVG;
  require(op.op_ == c10d::ReduceOp::SUM ||
              (is_average && !at::isIntegralType(tensor.scalar_type(), true)),
          "all_reduce: sparse tensors take only SUM, or AVG if they are floating-point");
  require(!dispatcher.is_estimating(), "all_reduce: the time of a sparse one cannot be estimated");

  const Clock::time_point started = Clock::now();
  const auto sum = std::make_shared<SparseSum>(tensor, is_average, dispatcher.communicator());
  Operations operations = sum->gather_entries();
  operations.insert(operations.begin(), sum->gather_counts());
  if (tensor.is_cpu()) {
    operations.front().set_results({tensor});
    operations.back().finish_with([sum] { sum->add_up(); });
    return dispatcher.start(info, std::move(operations));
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
    dispatcher.run(info, alone);
  }
  sum->add_up();
  return c10::make_intrusive<CompletedCudaWork>(dispatcher.group(), info, tensor,
                                                Clock::now() - started);
}

}  // namespace mycoll::backend
