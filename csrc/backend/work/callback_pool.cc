#include "backend/work/callback_pool.h"

#include <utility>

#include "base/log.h"
#include "base/per_process.h"
#include "os/thread.h"

namespace mycoll::backend {

CallbackPool& CallbackPool::instance() { return per_process<CallbackPool>(); }

std::shared_ptr<void> CallbackPool::retain() {
  const std::scoped_lock lock(mutex_);
  if (idle_threads_ + running_tasks_ == 0) add_thread();
  ++retainers_;
  return {nullptr, [this](void* /*nothing*/) { --retainers_; }};
}

void CallbackPool::post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  if (is_stopped_) return;
  if (idle_threads_ == 0) try_to_add_thread();
  has_tasks_.notify_one();
}

void CallbackPool::stop(Duration grace) {
  std::unique_lock lock(mutex_);
  is_drained_.wait_for(lock, grace, [&] { return tasks_.empty() && running_tasks_ == 0; });
  is_stopped_ = true;
}

void CallbackPool::add_thread() {
  start_thread("mycoll-callback", [this] { serve(); });
  ++idle_threads_;
}

void CallbackPool::try_to_add_thread() try {
  add_thread();
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the retained thread takes the task later.
}

void CallbackPool::serve() {
  constexpr std::chrono::seconds kIdleLife(1);
  constexpr std::chrono::milliseconds kHeadStart(2);

  std::unique_lock lock(mutex_);
  while (true) {
    if (!has_tasks_.wait_for(lock, kIdleLife, [&] { return !tasks_.empty() && !is_stopped_; })) {
      if (retainers_ > 0 && idle_threads_ + running_tasks_ == 1) continue;
      break;
    }
    if (running_tasks_ > 0 && Clock::now() < last_start_ + kHeadStart) {
      has_tasks_.wait_until(lock, last_start_ + kHeadStart);
      continue;
    }
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    --idle_threads_;
    ++running_tasks_;
    last_start_ = Clock::now();
    if (!tasks_.empty() && idle_threads_ == 0) try_to_add_thread();
    if (!tasks_.empty()) has_tasks_.notify_one();

    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    ++idle_threads_;
    --running_tasks_;
    is_drained_.notify_all();
  }
  --idle_threads_;
}

void run_hook(const char* kind, const std::function<void()>& hook) try {
  hook();
} catch (const std::exception& error) {
  log_line(kind, " raised: ", error.what());
}

}  // namespace mycoll::backend
