#include "backend/backend.h"

#include <algorithm>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <type_traits>
#include <utility>

#include "backend/describe.h"
#include "backend/errors.h"
#include "backend/lifetime.h"
#include "backend/monitored_barrier.h"
#include "backend/sparse.h"
#include "backend/work/callback_pool.h"
#include "backend/work/param_comms.h"
#include "backend/work/waiting.h"

namespace mycoll::backend {
namespace {

using c10d::OpType;

// The options of a send or a receive, which torch passes none for.
constexpr struct {
  bool asyncOp = true;
  std::chrono::milliseconds timeout = c10d::kUnsetTimeout;
} kMessageOptions;

// A blocking call needs no Work, unless this torch has a flight recorder that learns from the Work
// when a call has ended.
template <class Work = c10d::Work>
constexpr bool kRecordsByWork = requires(const Work& work) { work.hasFutureResult(); };

std::optional<Duration> own_timeout(std::chrono::milliseconds timeout) {
  return timeout > kNoTimeout ? std::optional(to_duration(timeout)) : std::nullopt;
}

// The tensor list of a gather or a scatter. Empty on ranks other than the root, which pass none.
c10::ArrayRef<at::Tensor> list_if_any(const Backend::TensorLists& lists) {
  return lists.empty() ? c10::ArrayRef<at::Tensor>() : only(lists);
}

template <class Describe>
Operations for_each_pair(const Backend::Tensors& outputs, const Backend::Tensors& inputs,
                         const Describe& describe) {
  require(outputs.size() == inputs.size(), "got ", outputs.size(), " outputs for ", inputs.size(),
          " inputs");
  Operations operations;
  for (size_t i = 0; i < inputs.size(); ++i) operations.push_back(describe(outputs[i], inputs[i]));
  return operations;
}

}  // namespace

Backend::Backend(const c10d::DistributedBackendOptions& options, const Tuning& tuning,
                 bool is_bound)
    : c10d::Backend(options.group_rank, options.group_size),
      dispatcher_(std::make_shared<Dispatcher>(
          with_torch_errors([&] { return join_group(options, tuning, is_bound); }))),
      store_(options.store),
      awaits_reconfigure_(awaits_reconfigure(options)) {
  pg_uid_ = options.group_id;
  try {
    callback_thread_ = CallbackPool::instance().retain();
  } catch (const Error& error) {
    communicator().abort(concat(communicator().members().name(rank_), ": ", error.what()));
    with_torch_errors([&] { communicator().throw_if_failed(); });
  }
}

template <class CallOptions, class Describe>
Backend::WorkPtr Backend::submit(OpType type, const CallOptions& options,
                                 const Describe& describe) {
  Operations operations;
  CallInfo info{};
  const auto prepare = [&] {
    require(!awaits_reconfigure_,
            "a group made with enable_reconfigure=True has no ranks until it is reconfigured");
    if constexpr (std::is_same_v<decltype(describe()), Operation>) {
      operations.push_back(describe());
    } else {
      operations = describe();
    }
    const std::optional<Duration> timeout = own_timeout(options.timeout);
    for (Operation& operation : operations) {
      require(operation.device() == operations[0].device(), "tensors must be on one device");
      dispatcher_->check(operation);
      if (timeout) operation.time_out_after(*timeout);
    }
    info = dispatcher_->number_call(type, timeout);
  };
  const auto traced = [&](const auto& action) {
    with_param_comms(*this, communicator().members(), info, options.asyncOp, operations, action);
  };

  const c10::intrusive_ptr<Batch> batch = open_batch();
  if (batch && options.asyncOp) {
    if (const std::exception_ptr error = torch_error_from(prepare)) batch->refuse(error);
    traced([&] { batch->add(std::move(operations)); });
    return batch;
  }
  if (batch) batch->flush();
  WorkPtr work;
  with_torch_errors([&] {
    prepare();
    traced([&] {
      if (options.asyncOp) {
        work = dispatcher_->start(info, std::move(operations));
        return;
      }
      dispatcher_->run(info, operations);
      if (kRecordsByWork<>) work = dispatcher_->work_for_blocking(info, operations);
    });
  });
  return work;
}

Backend::WorkPtr Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  if (tensors.size() == 1 && tensors[0].is_sparse()) {
    if (const auto batch = open_batch()) batch->flush();
    const CallInfo info = dispatcher_->number_call(OpType::ALLREDUCE, own_timeout(options.timeout));
    WorkPtr work = with_torch_errors(
        [&] { return all_reduce_sparse(*dispatcher_, info, tensors[0], options.reduceOp); });
    if (!options.asyncOp) work->wait();
    return work;
  }
  return submit(OpType::ALLREDUCE, options,
                [&] { return describe_all_reduce(only(tensors), options.reduceOp); });
}

Backend::WorkPtr Backend::allreduce_coalesced(Tensors& tensors,
                                              const c10d::AllreduceCoalescedOptions& options) {
  return submit(OpType::ALLREDUCE_COALESCED, options, [&] {
    Operations operations;
    for (const at::Tensor& tensor : tensors) {
      operations.push_back(describe_all_reduce(tensor, options.reduceOp));
    }
    return operations;
  });
}

Backend::WorkPtr Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return submit(OpType::REDUCE, options, [&] {
    Operation operation(Collective::kReduce, options.rootRank);
    operation.update(only(tensors), true, options.rootRank == rank_);
    operation.reduce_with(options.reduceOp);
    return operation;
  });
}

Backend::WorkPtr Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return submit(OpType::BROADCAST, options, [&] {
    Operation operation(Collective::kBroadcast, options.rootRank);
    operation.update(only(tensors), options.rootRank == rank_, options.rootRank != rank_);
    return operation;
  });
}

Backend::WorkPtr Backend::allgather(TensorLists& outputs, Tensors& inputs,
                                    const c10d::AllgatherOptions& options) {
  return submit(OpType::ALLGATHER, options, [&] {
    return describe_lists(Operation(Collective::kAllGather), only(outputs), only(inputs));
  });
}

// `outputs` is indexed by rank first, and then by input.
Backend::WorkPtr Backend::allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& options) {
  return submit(OpType::ALLGATHER_COALESCED, options, [&] {
    Operations operations;
    for (const at::Tensor& input : inputs) {
      operations.emplace_back(Collective::kAllGather).read(input);
    }
    for (const Tensors& list : outputs) {
      require(list.size() == inputs.size(), "all_gather: got ", list.size(), " outputs for ",
              inputs.size(), " inputs");
      for (size_t i = 0; i < list.size(); ++i) operations[i].write(list[i]);
    }
    return operations;
  });
}

Backend::WorkPtr Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                          const c10d::AllgatherOptions& options) {
  return submit(OpType::_ALLGATHER_BASE, options, [&] {
    return describe_gathering(Operation(Collective::kAllGather), output, input, size_);
  });
}

Backend::WorkPtr Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                          const c10d::AllgatherOptions& options) {
  return submit(OpType::COALESCED, options, [&] {
    return for_each_pair(outputs, inputs, [&](const auto& output, const auto& input) {
      return describe_gathering(Operation(Collective::kAllGather), output, input, size_);
    });
  });
}

Backend::WorkPtr Backend::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                         const c10d::ReduceScatterOptions& options) {
  return submit(OpType::REDUCE_SCATTER, options, [&] {
    Operation operation =
        describe_lists(Operation(Collective::kReduceScatter), only(outputs), only(inputs));
    operation.reduce_with(options.reduceOp);
    return operation;
  });
}

Backend::WorkPtr Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                               const c10d::ReduceScatterOptions& options) {
  return submit(OpType::_REDUCE_SCATTER_BASE, options,
                [&] { return describe_reduce_scatter(output, input, options.reduceOp, size_); });
}

Backend::WorkPtr Backend::reduce_scatter_tensor_coalesced(
    Tensors& outputs, Tensors& inputs, const c10d::ReduceScatterOptions& options) {
  return submit(OpType::COALESCED, options, [&] {
    return for_each_pair(outputs, inputs, [&](const auto& output, const auto& input) {
      return describe_reduce_scatter(output, input, options.reduceOp, size_);
    });
  });
}

Backend::WorkPtr Backend::gather(TensorLists& outputs, Tensors& inputs,
                                 const c10d::GatherOptions& options) {
  return submit(OpType::GATHER, options, [&] {
    return describe_lists(Operation(Collective::kGather, options.rootRank), list_if_any(outputs),
                          only(inputs));
  });
}

#ifdef MYCOLL_TORCH_HAS_GATHER_SINGLE
Backend::WorkPtr Backend::gather_single(at::Tensor& output, at::Tensor& input,
                                        const c10d::GatherOptions& options) {
  return submit(OpType::GATHER, options, [&] {
    Operation operation(Collective::kGather, options.rootRank);
    if (options.rootRank != rank_) return describe_lists(std::move(operation), {}, input);
    return describe_gathering(std::move(operation), output, input, size_);
  });
}
#endif

Backend::WorkPtr Backend::scatter(Tensors& outputs, TensorLists& inputs,
                                  const c10d::ScatterOptions& options) {
  return submit(OpType::SCATTER, options, [&] {
    return describe_lists(Operation(Collective::kScatter, options.rootRank), only(outputs),
                          list_if_any(inputs));
  });
}

Backend::WorkPtr Backend::alltoall(Tensors& outputs, Tensors& inputs,
                                   const c10d::AllToAllOptions& options) {
  return submit(OpType::ALLTOALL, options,
                [&] { return describe_lists(Operation(Collective::kAllToAll), outputs, inputs); });
}

Backend::WorkPtr Backend::alltoall_base(at::Tensor& output, at::Tensor& input,
                                        std::vector<int64_t>& output_splits,
                                        std::vector<int64_t>& input_splits,
                                        const c10d::AllToAllOptions& options) {
  return submit(OpType::ALLTOALL_BASE, options, [&] {
    return describe_all_to_all(output, input, output_splits, input_splits, size_);
  });
}

// Ranks may name different devices, or none, so the barrier itself always runs on the CPU. NCCL's
// users also expect it to wait for the GPU, and not to be ordered with CPU collectives that another
// thread makes meanwhile, as async_save's thread does. So it drains the CUDA streams first, and
// runs out of band once the group has made a CUDA collective.
Backend::WorkPtr Backend::barrier(const c10d::BarrierOptions& options) {
  dispatcher_->drain_cuda(options.device);
  // A call's timeout runs only once the call has its turn, so a blocking barrier also bounds the
  // wait behind earlier calls. The margin lets a report that names the absent ranks come first.
  constexpr std::chrono::milliseconds kTimeForReport(2000);
  const std::optional<Duration> timeout =
      options.asyncOp ? std::nullopt : own_timeout(options.timeout);
  c10d::BarrierOptions submitted = options;
  submitted.asyncOp |= timeout.has_value();
  WorkPtr work = submit(OpType::BARRIER, submitted, [&] {
    return Operation(dispatcher_->has_run_cuda_collective() ? out_of_band_barrier() : Call());
  });
  if (timeout) work->wait(std::chrono::ceil<std::chrono::milliseconds>(*timeout) + kTimeForReport);
  return work;
}

void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) {
  const Duration timeout = options.timeout == c10d::kUnsetTimeout ? communicator().timeout()
                                                                  : to_duration(options.timeout);
  with_torch_errors([&] { monitored_barrier(communicator(), timeout, wait_all_ranks); });
}

Backend::WorkPtr Backend::send(Tensors& tensors, int destination, int tag) {
  return submit(OpType::SEND, kMessageOptions, [&] {
    return describe_message(Collective::kSend, only(tensors), destination, tag);
  });
}

Backend::WorkPtr Backend::recv(Tensors& tensors, int source, int tag) {
  return submit(OpType::RECV, kMessageOptions, [&] {
    require(source != kAnyRank, "recv: peer ", source, " is not a rank of this group");
    return describe_message(Collective::kRecv, only(tensors), source, tag);
  });
}

Backend::WorkPtr Backend::recvAnysource(Tensors& tensors, int tag) {
  return submit(OpType::RECVANYSOURCE, kMessageOptions,
                [&] { return describe_message(Collective::kRecv, only(tensors), kAnyRank, tag); });
}

// This decides whether batch_isend_irecv returns one handle, as NCCL's users expect, or one for
// each message, as Gloo's do. torch does not say for which device it asks.
bool Backend::supportsCoalescing() const {
  return communicator().cuda_device() || has_cuda_context();
}

void Backend::startCoalescing() {
  auto batch = c10::make_intrusive<Batch>(dispatcher_);
  const std::scoped_lock lock(batch_mutex_);
  batch_.swap(batch);
}

Backend::WorkPtr Backend::endCoalescing() {
  std::unique_lock lock(batch_mutex_);
  c10::intrusive_ptr<Batch> batch = std::exchange(batch_, {});
  lock.unlock();
  TORCH_CHECK(batch, "mycoll: coalescing was ended without being started");
  batch->close();
  return batch;
}

c10::intrusive_ptr<Batch> Backend::open_batch() {
  const std::scoped_lock lock(batch_mutex_);
  return batch_ && batch_->belongs_to_this_thread() ? batch_ : nullptr;
}

void Backend::setTimeout(std::chrono::milliseconds timeout) {
  communicator().set_timeout(to_duration(timeout));
}

void Backend::addEphemeralTimeout(const std::chrono::milliseconds& timeout) {
  dispatcher_->completion_hooks().extend_timeout(to_duration(timeout));
}

void Backend::registerOnCompletionHook(CompletionHooks::Hook&& hook) {
  dispatcher_->completion_hooks().set_hook(hook);
  onCompletionHook_ = std::move(hook);  // For hasHooks().
}

// torch calls this before it destroys a group that has a hook. So it must not throw after a fault,
// nor wait for messages, which may never be matched.
void Backend::waitForPendingWorks() {
  const Clock::time_point deadline = deadline_after(communicator().timeout());
  communicator().wait_for_collectives(deadline);
  dispatcher_->completion_hooks().wait_for_observers(deadline);
}

float Backend::endTimeEstimate() {
  return std::chrono::duration<float, std::micro>(dispatcher_->end_estimate()).count();
}

c10d::ErrorType Backend::getError() {
  const std::optional<Report> report = communicator().failure();
  if (!report) return c10d::ErrorType::SUCCESS;
  return report->is_timeout ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
}

void Backend::abort() { communicator().abort(); }

void Backend::shutdown() { communicator().close(communicator().timeout()); }

}  // namespace mycoll::backend
