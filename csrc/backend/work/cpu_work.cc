#include "backend/work/cpu_work.h"

#include <algorithm>
#include <utility>

#include "backend/errors.h"
#include "backend/lifetime.h"
#include "backend/work/callback_pool.h"
#include "backend/work/waiting.h"

namespace mycoll::backend {

c10::intrusive_ptr<CpuWork> CpuWork::start(Group group, const CallInfo& info,
                                           Operations operations) {
  auto work = c10::make_intrusive<CpuWork>(std::move(group), info, std::move(operations));
  for (const Operation& operation : work->operations_) {
    work->requests_.push_back(work->communicator().start(
        operation.call(),
        [self = work](const auto& error) mutable { end_operation(std::move(self), error); }));
  }
  return work;
}

CpuWork::CpuWork(Group group, const CallInfo& info, Operations operations)
    : Work(std::move(group), info),
      operations_(std::move(operations)),
      trace_(Trace::async(communicator(), operations_)),
      unfinished_(operations_.size()) {}

void CpuWork::end_operation(c10::intrusive_ptr<CpuWork> self, const std::exception_ptr& error) {
  std::exception_ptr failure = torch_error_from([&] {
    if (error) std::rethrow_exception(error);
  });
  c10::intrusive_ptr<c10::ivalue::Future> future;
  std::vector<Observer> observers;
  bool is_last = false;
  {
    const std::scoped_lock lock(self->mutex_);
    if (!self->exception_) self->exception_ = failure;
    failure = self->exception_;
    if (--self->unfinished_ == 0) {
      future = self->future_;
      observers.swap(self->observers_);
      self->ended_ = Clock::now();
      is_last = true;
    }
  }
  if (is_last && self->trace_) self->trace_->end();
  // Separate tasks, because an observer may wait for the future.
  CallbackPool& pool = CallbackPool::instance();
  if (future) {
    pool.post([self, future = std::move(future), failure] { self->complete(*future, failure); });
  }
  pool.post([self = std::move(self), observers = std::move(observers)] {
    for (const Observer& observer : observers) self->tell(observer);
  });
}

void CpuWork::observe(Observer observer) {
  const std::scoped_lock lock(mutex_);
  if (unfinished_ > 0) return observers_.push_back(std::move(observer));
  // Not at once, since the caller may hold the GIL, and a failure's result can take a second.
  CallbackPool::instance().post([self = c10::intrusive_ptr<CpuWork>::reclaim_copy(this),
                                 observer = std::move(observer)] { self->tell(observer); });
}

void CpuWork::tell(const Observer& observer) const {
  observer(exception() ? result_of_failure(communicator()) : c10d::WorkResult::SUCCESS,
           ended_ - started_);
}

void CpuWork::complete(c10::ivalue::Future& future, const std::exception_ptr& error) {
  if (error) return future.setError(error);
  future.markCompleted(result());
}

bool CpuWork::isCompleted() { return std::ranges::all_of(requests_, &Request::is_done); }

bool CpuWork::wait(std::chrono::milliseconds timeout) {
  const Clock::time_point deadline = deadline_for(timeout);
  for (const RequestPtr& request : requests_) {
    if (!communicator().wait(request, deadline)) throw_wait_timed_out(*this, timeout);
  }
  park_if_exiting();
  std::unique_lock lock(mutex_);
  const auto future = future_;
  const std::exception_ptr error = exception_;
  lock.unlock();
  // A callback thread completes the future, and its holder may read its value as soon as we return.
  if (future) future->wait();
  if (error) {
    group().prepare_to_raise();
    std::rethrow_exception(error);
  }
  synchronize();
  return true;
}

int CpuWork::sourceRank() const {
  TORCH_CHECK(requests_.size() == 1 && requests_[0]->call.collective == Collective::kRecv &&
                  requests_[0]->is_done(),
              "mycoll: only a finished receive has a source rank");
  return static_cast<int>(requests_[0]->call.root);
}

std::vector<at::Tensor> CpuWork::result() { return results_of(operations_); }

c10::intrusive_ptr<c10::ivalue::Future> CpuWork::getFuture() {
  const std::scoped_lock lock(mutex_);
  if (!future_) {
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    // A wait on the future is invisible to us, so the call counts as awaited from now on.
    for (const RequestPtr& request : requests_) communicator().mark_awaited(request);
    if (unfinished_ == 0) complete(*future_, exception_);
  }
  return future_;
}

float CpuWork::getDuration() const {
  const std::scoped_lock lock(mutex_);
  TORCH_CHECK(unfinished_ == 0, kNoDurationYet);
  return std::chrono::duration<float, std::milli>(ended_ - started_).count();
}

}  // namespace mycoll::backend
