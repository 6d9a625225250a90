#include "backend/dispatcher.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/env.h>

#include <optional>
#include <utility>

#include "backend/lifetime.h"
#include "backend/work/cpu_work.h"
#include "backend/work/cuda_work.h"
#include "backend/work/trace.h"
#include "engine/cuda/fused/message_order.h"

namespace mycoll::backend {
namespace {

// Keys in streams_. Any other key is the link_of() of a single send or receive.
constexpr int64_t kCollectiveStream = -1;
constexpr int64_t kBatchStream = -2;

bool is_cuda(const Operations& operations) {
  return !operations.empty() && operations.front().device().is_cuda();
}

}  // namespace

Dispatcher::Dispatcher(std::shared_ptr<Communicator> communicator)
    : communicator_(std::move(communicator)),
      times_cuda_work_(c10::utils::check_env("TORCH_NCCL_ENABLE_TIMING").value_or(false)) {}

void Dispatcher::check(Operation& operation) const {
  if (operation.device().is_cuda()) {
    communicator_->check_cuda_call(operation.call(), operation.device().index());
  } else {
    communicator_->check_cpu_call(operation.call());
  }
  operation.resolve_overlaps(communicator_->members().rank);
  operation.compress_with(communicator_->compression());
}

void Dispatcher::record_use(const Operations& operations) {
  if (is_cuda(operations) && !is_point_to_point(operations.front().call().collective)) {
    has_run_cuda_collective_.store(true, std::memory_order_relaxed);
  }
}

void Dispatcher::run(const Operations& operations) try {
  record_use(operations);
  const auto trace = Trace::scoped(*communicator_, operations);
  if (is_cuda(operations)) return launch_on_current_stream(*communicator_, operations);
  for (const Operation& operation : operations) communicator_->run(operation.call());
} catch (const Fault&) {
  park_if_exiting();
  throw;
}

WorkPtr Dispatcher::start(Operations operations, c10d::OpType type) try {
  record_use(operations);
  if (!is_cuda(operations)) return CpuWork::start(communicator_, std::move(operations), type);
  const auto trace = Trace::scoped(*communicator_, operations);
  return c10::make_intrusive<CudaWork>(communicator_, operations, type, private_stream(operations),
                                       times_cuda_work_);
} catch (const Fault&) {  // The first CUDA call waits for other ranks.
  park_if_exiting();
  throw;
}

// A single send or receive gets a stream for its peer and direction, so that an irecv does not
// queue behind an earlier isend that is waiting for the peer.
c10::Stream Dispatcher::private_stream(const Operations& operations) {
  const Call& call = operations.front().call();
  int64_t key = kCollectiveStream;
  if (is_point_to_point(call.collective)) {
    key = operations.size() == 1 ? static_cast<int64_t>(link_of(call)) : kBatchStream;
  }
  const std::scoped_lock lock(mutex_);
  const auto found = streams_.find(key);
  if (found != streams_.end()) return found->second;
  // High priority: peers spin until our blocks get their multiprocessors.
  const c10::Stream stream = c10::impl::VirtualGuardImpl(at::kCUDA).getStreamFromGlobalPool(
      operations.front().device(), /*isHighPriority=*/true);
  return streams_.emplace(key, stream).first->second;
}

void Dispatcher::drain_cuda(std::optional<at::Device> named) {
  if (const std::optional<int> used = communicator_->cuda_device()) {
    named = at::Device(at::kCUDA, static_cast<at::DeviceIndex>(*used));
  } else if (!has_cuda_context() || !c10::impl::hasDeviceGuardImpl(at::kCUDA)) {
    return;
  }
  const bool is_gpu = named && named->is_cuda() && named->has_index();
  current_stream(is_gpu ? *named : c10::impl::VirtualGuardImpl(at::kCUDA).getDevice())
      .synchronize();
  std::unique_lock lock(mutex_);
  const auto found = streams_.find(kCollectiveStream);
  if (found == streams_.end()) return;
  const c10::Stream stream = found->second;
  lock.unlock();
  stream.synchronize();
}

}  // namespace mycoll::backend
