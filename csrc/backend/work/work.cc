#include "backend/work/work.h"

#include <utility>

#include "backend/lifetime.h"
#include "backend/work/callback_pool.h"

namespace mycoll::backend {

void Group::prepare_to_raise() const {
  park_if_exiting();
  // A dump with stack traces takes seconds, which the error must not wait for. But the hooks must
  // have begun before the program can destroy the group, which removes them.
  constexpr std::chrono::milliseconds kHeadStart(300);
  const std::optional<Report> report = communicator->failure();
  if (report && !report->is_abort && !is_exiting()) abort_hooks->run(kHeadStart);
}

Work::Work(Group group, const CallInfo& info)
    : c10d::Work(group.communicator->members().rank, info.type),
      group_(std::move(group)),
      info_(info) {}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFutureResult() {
  std::unique_lock lock(result_mutex_);
  if (result_) return result_;
  result_ = c10::make_intrusive<c10::ivalue::Future>(c10::AnyEnumType::get());
  lock.unlock();
  observe([future = result_](c10d::WorkResult result, Duration /*took*/) {
    future->markCompleted(static_cast<int64_t>(result));
  });
  return result_;
}

c10d::WorkResult result_of_failure(const Communicator& communicator) {
  const std::optional<Report> report = communicator.failure();
  return report && report->is_timeout ? c10d::WorkResult::TIMEOUT : c10d::WorkResult::COMM_ERROR;
}

CudaCompletions::Completion on_callback_thread(const Group& group, Work::Observer observer) {
  if (!observer) return nullptr;
  // The communicator will own the completion, which therefore must not own it in turn.
  return [owner = std::weak_ptr(group.communicator), observer = std::move(observer)](
             bool has_succeeded, Duration took) mutable {
    CallbackPool::instance().post([=, observer = std::exchange(observer, nullptr)] {
      if (has_succeeded) return observer(c10d::WorkResult::SUCCESS, took);
      const std::shared_ptr<Communicator> communicator = owner.lock();
      observer(communicator ? result_of_failure(*communicator) : c10d::WorkResult::COMM_ERROR,
               took);
    });
  };
}

}  // namespace mycoll::backend
