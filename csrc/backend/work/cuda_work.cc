#include "backend/work/cuda_work.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <array>
#include <limits>
#include <mutex>
#include <thread>
#include <utility>

#include "backend/errors.h"
#include "backend/work/callback_pool.h"
#include "backend/work/host_copies.h"
#include "backend/work/waiting.h"

namespace mycoll::backend {
namespace {

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // torch 2.11 has no other name for it.
constexpr c10::EventFlag kTimed = c10::EventFlag::BACKEND_DEFAULT;
#pragma GCC diagnostic pop

// Whether the memory comes from outside torch's allocator, such as CuPy's by way of DLPack. Its
// owner knows nothing of torch's streams, so recording a stream would not delay its reuse.
bool wraps_foreign_memory(const at::Tensor& tensor) { return !tensor.storage().resizable(); }

// Also has torch make its own pool of streams, if it has not yet. That waits for all kernels, and
// so must not be left until one of ours waits for its peer.
std::shared_ptr<void> lease_stream(Communicator& communicator, const Operation& first) {
  static std::array<std::once_flag, std::numeric_limits<c10::DeviceIndex>::max()> has_pool;
  std::call_once(has_pool.at(first.device().index()), [&] {
    c10::impl::VirtualGuardImpl(at::kCUDA).getStreamFromGlobalPool(first.device(), true);
  });
  return communicator.lease_stream(first.call(), first.device().index());
}

}  // namespace

c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(at::kCUDA).getStream(device);
}

// The id of a stream that torch has not made is its address.
c10::Stream leased_stream(at::Device device, const std::shared_ptr<void>& lease) {
  return c10::Stream(c10::Stream::UNSAFE, device, reinterpret_cast<c10::StreamId>(lease.get()));
}

MessageTicket launch_on_current_stream(const Group& group, const Operations& operations,
                                       Work::Observer observer) {
  const at::Device device = operations.front().device();
  guard_host_copies();
  const auto launch = [&](std::span<const Call> calls) {
    return group.communicator->launch(calls, device.index(), current_stream(device).native_handle(),
                                      on_callback_thread(group, std::move(observer)));
  };
  if (operations.size() == 1) return launch({&operations.front().call(), 1});
  std::vector<Call> calls;
  for (const Operation& operation : operations) calls.push_back(operation.call());
  return launch(calls);
}

CudaWork::CudaWork(Group group, const CallInfo& info, const Operations& operations, bool is_timed,
                   Observer observer)
    : Work(std::move(group), info),
      origin_(current_stream(operations.front().device())),
      lease_(lease_stream(communicator(), operations.front())),
      stream_(leased_stream(origin_.device(), lease_)),
      end_(at::kCUDA, is_timed ? kTimed : c10::EventFlag::PYTORCH_DEFAULT),
      results_(results_of(operations)),
      future_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(),
                                                       std::vector{stream_.device()})) {
  c10::Event inputs_ready(at::kCUDA);
  inputs_ready.record(origin_);
  inputs_ready.block(stream_);

  const c10::StreamGuard on_private_stream(stream_);
  if (is_timed) start_.emplace(at::kCUDA, kTimed).record(stream_);
  ticket_ = launch_on_current_stream(this->group(), operations, std::move(observer));
  for (const Operation& operation : operations) {
    held_.insert(held_.end(), operation.held().begin(), operation.held().end());
  }
  end_.record(stream_);
  // The future records its own event here, which its waiters and callbacks then wait for.
  future_->markCompleted(results_);
}

// An error here means that the device is lost or shutting down, and so uses no memory any more.
CudaWork::~CudaWork() {
  torch_error_from([this] { release_tensors(false); });
}

void CudaWork::release_tensors(bool is_reuse_ordered) {
  std::unique_lock lock(mutex_);
  const std::vector<at::Tensor> released = std::exchange(held_, {});
  lock.unlock();
  if (is_reuse_ordered) return;
  std::vector<at::Tensor> foreign;
  for (const at::Tensor& tensor : released) {
    if (wraps_foreign_memory(tensor)) {
      foreign.push_back(tensor);
    } else {
      c10::impl::VirtualGuardImpl(at::kCUDA).recordDataPtrOnStream(tensor.storage().data_ptr(),
                                                                   stream_);
    }
  }
  if (foreign.empty()) return;
  run_after(stream_.device_index(), stream_.native_handle(),
            [foreign = std::move(foreign)]() mutable {
              CallbackPool::instance().post([dropped = std::move(foreign)] {});
            });
}

void CudaWork::observe(Observer observer) {
  communicator().when_done(stream_.device_index(), stream_.native_handle(),
                           on_callback_thread(group(), std::move(observer)));
}

bool CudaWork::isCompleted() { return end_.query(); }

bool CudaWork::isSuccess() const { return !exception(); }

std::exception_ptr CudaWork::exception() const {
  return torch_error_from([&] { communicator().throw_if_cuda_failed(); });
}

// A launched kernel rereads only the group's timeout, so a longer wait extends that while it lasts.
void CudaWork::wait_on_host(std::chrono::milliseconds timeout) {
  const Clock::time_point deadline = deadline_for(timeout);
  const Duration patience = std::min(to_duration(timeout), kLongestExtension);
  const Duration extension = patience > communicator().timeout() ? patience : Duration::zero();
  communicator().extend_timeout(extension);
  const auto take_back = c10::make_scope_exit([&] { communicator().extend_timeout(-extension); });
  while (!isCompleted()) {
    if (Clock::now() > deadline) throw_wait_timed_out(*this, timeout);
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

bool CudaWork::wait(std::chrono::milliseconds timeout) {
  if (timeout > kNoTimeout) wait_on_host(timeout);
  synchronize();
  if (const std::exception_ptr error = exception()) {
    group().prepare_to_raise();
    std::rethrow_exception(error);
  }
  return true;
}

void CudaWork::synchronize() {
  blockCurrentStream();
  Work::synchronize();
  release_tensors(current_stream(stream_.device()) == origin_);
}

void CudaWork::blockCurrentStream() {
  guard_host_copies();
  communicator().mark_awaited(ticket_);
  end_.block(current_stream(stream_.device()));
}

std::vector<at::Tensor> CudaWork::result() { return results_; }

c10::intrusive_ptr<c10::ivalue::Future> CudaWork::getFuture() {
  communicator().mark_awaited(ticket_);
  return future_;
}

float CudaWork::getDuration() const {
  TORCH_CHECK(start_, "mycoll: CUDA work is timed only after group._enable_collectives_timing(), ",
              "or with TORCH_NCCL_ENABLE_TIMING=1");
  TORCH_CHECK(end_.query(), kNoDurationYet);
  return static_cast<float>(start_->elapsedTime(end_));
}

}  // namespace mycoll::backend
