#include "backend/work/callback_pool.h"

#include <pthread.h>

#include <thread>
#include <utility>

#include "base/per_process.h"

namespace mycoll::backend {

CallbackPool& CallbackPool::instance() { return per_process<CallbackPool>(); }

void CallbackPool::post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  if (is_stopped_) return;
  if (idle_threads_ == 0) add_thread();
  has_tasks_.notify_one();
}

void CallbackPool::stop(Duration grace) {
  std::unique_lock lock(mutex_);
  is_drained_.wait_for(lock, grace, [&] { return tasks_.empty() && running_tasks_ == 0; });
  is_stopped_ = true;
}

void CallbackPool::add_thread() {
  std::thread([this] { serve(); }).detach();
  ++idle_threads_;
}

void CallbackPool::serve() {
  constexpr std::chrono::seconds kIdleLife(1);
  constexpr std::chrono::milliseconds kHeadStart(2);
  pthread_setname_np(pthread_self(), "mycoll-callback");

  std::unique_lock lock(mutex_);
  while (has_tasks_.wait_for(lock, kIdleLife, [&] { return !tasks_.empty() && !is_stopped_; })) {
    if (running_tasks_ > 0 && Clock::now() < last_start_ + kHeadStart) {
      has_tasks_.wait_until(lock, last_start_ + kHeadStart);
      continue;
    }
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    --idle_threads_;
    ++running_tasks_;
    last_start_ = Clock::now();
    if (!tasks_.empty() && idle_threads_ == 0) add_thread();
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

}  // namespace mycoll::backend
