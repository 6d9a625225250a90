#include "backend/dispatcher.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/env.h>

#include <optional>
#include <utility>

#include "backend/work/blocking_work.h"
#include "backend/work/callback_pool.h"
#include "backend/work/cpu_work.h"
#include "backend/work/cuda_work.h"
#include "backend/work/trace.h"

namespace mycoll::backend {
namespace {

bool is_cuda(const Operations& operations) {
  return !operations.empty() && operations.front().device().is_cuda();
}

}  // namespace

Dispatcher::Dispatcher(Group group)
    : group_(std::move(group)),
      completion_hooks_(std::make_shared<CompletionHooks>(group_.communicator)),
      times_cuda_work_(c10::utils::check_env("TORCH_NCCL_ENABLE_TIMING").value_or(false)) {}

CallInfo Dispatcher::number_call(c10d::OpType type, std::optional<Duration> timeout) {
  std::atomic<uint64_t>& count = c10d::isP2POp(type) ? messages_ : collectives_;
  return {type, is_estimating() ? count.load() : ++count,
          timeout.value_or(communicator().timeout())};
}

CallInfo Dispatcher::latest_call(c10d::OpType type) const {
  return {type, collectives_, communicator().timeout()};
}

void Dispatcher::check(Operation& operation) const {
  if (operation.device().is_cuda()) {
    communicator().check_cuda_call(operation.call(), operation.device().index());
  } else {
    communicator().check_cpu_call(operation.call());
  }
  operation.resolve_overlaps(communicator().members().rank);
  operation.compress_with(communicator().compression());
}

void Dispatcher::record_use(const Operations& operations) {
  if (is_cuda(operations) && !is_point_to_point(operations.front().call().collective)) {
    has_run_cuda_collective_.store(true, std::memory_order_relaxed);
  }
}

Work::Observer Dispatcher::observer_for(const CallInfo& info, const Operations& operations) {
  const bool are_messages =
      !operations.empty() && is_point_to_point(operations.front().call().collective);
  return completion_hooks_->observer_for(info, !are_messages);
}

void Dispatcher::run(const CallInfo& info, const Operations& operations) try {
  if (is_estimating()) return add_to_estimate(operations);
  record_use(operations);
  const auto trace = Trace::scoped(communicator(), operations);
  Work::Observer observer = observer_for(info, operations);
  if (is_cuda(operations)) {
    launch_on_current_stream(group_, operations, std::move(observer));
    return;
  }

  const Clock::time_point started = observer ? Clock::now() : Clock::time_point();
  for (const Operation& operation : operations) communicator().run(operation.call());
  if (!observer) return;
  CallbackPool::instance().post([observer = std::move(observer), took = Clock::now() - started] {
    observer(c10d::WorkResult::SUCCESS, took);
  });
} catch (const Fault&) {
  group_.prepare_to_raise();
  throw;
}

WorkPtr Dispatcher::start(const CallInfo& info, Operations operations) try {
  if (is_estimating()) {
    add_to_estimate(operations);
    return work_for_blocking(info, operations);
  }
  record_use(operations);
  Work::Observer observer = observer_for(info, operations);
  if (is_cuda(operations)) {
    const auto trace = Trace::scoped(communicator(), operations);
    return c10::make_intrusive<CudaWork>(group_, info, operations, times_cuda_work_,
                                         std::move(observer));
  }
  WorkPtr work = CpuWork::start(group_, info, std::move(operations));
  if (observer) work->observe(std::move(observer));
  return work;
} catch (const Fault&) {
  group_.prepare_to_raise();
  throw;
}

WorkPtr Dispatcher::work_for_blocking(const CallInfo& info, const Operations& operations) const {
  std::optional<c10::Stream> stream;
  if (is_cuda(operations)) stream = current_stream(operations.front().device());
  return c10::make_intrusive<BlockingWork>(group_, info, results_of(operations), stream);
}

void Dispatcher::begin_estimate() {
  std::thread::id nobody;
  TORCH_CHECK(
      estimator_.compare_exchange_strong(nobody, std::this_thread::get_id()) || is_estimating(),
      "mycoll: another thread is estimating this group's calls");
  estimate_ = {};
}

Duration Dispatcher::end_estimate() {
  TORCH_CHECK(is_estimating(), "mycoll: a time estimate was ended without being started");
  const Duration total = estimate_;
  estimator_ = std::thread::id();
  return total;
}

void Dispatcher::add_to_estimate(const Operations& operations) {
  for (const Operation& operation : operations) {
    estimate_ += communicator().estimate(operation.call(), operation.cuda_device());
  }
}

void Dispatcher::drain_cuda(std::optional<at::Device> named) const {
  if (const std::optional<int> used = communicator().cuda_device()) {
    named = at::Device(at::kCUDA, static_cast<at::DeviceIndex>(*used));
  } else if (!has_cuda_context() || !c10::impl::hasDeviceGuardImpl(at::kCUDA)) {
    return;
  }
  const bool is_gpu = named && named->is_cuda() && named->has_index();
  const at::Device device = is_gpu ? *named : c10::impl::VirtualGuardImpl(at::kCUDA).getDevice();
  current_stream(device).synchronize();
  if (!has_run_cuda_collective()) return;
  if (const std::shared_ptr<void> lease = communicator().collectives_stream()) {
    leased_stream(device, lease).synchronize();
  }
}

}  // namespace mycoll::backend
