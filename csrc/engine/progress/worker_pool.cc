#include "engine/progress/worker_pool.h"

#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/per_process.h"
#include "os/thread.h"

namespace mycoll {

WorkerPool& WorkerPool::instance() { return per_process<WorkerPool>(); }

void WorkerPool::submit(const std::function<void()>& task, uint32_t helpers) {
  std::unique_lock lock(mutex_);
  try {
    for (; threads_ < helpers; ++threads_) start_thread("mycoll-worker", [this] { serve(); });
  } catch (const Error&) {
    helpers = threads_;  // The caller itself does any work that no helper takes.
  }
  // Tasks that no thread has taken yet are dropped: their submitters do that work themselves.
  tasks_.assign(helpers, task);
  is_wanted_ = !tasks_.empty();
  lock.unlock();
  has_tasks_.notify_all();
}

std::unique_lock<std::mutex> WorkerPool::linger() {
  std::unique_lock lock(mutex_, std::defer_lock);
  for (const auto end = Clock::now() + kLinger; Clock::now() < end; std::this_thread::yield()) {
    if (is_wanted_ && lock.try_lock()) return lock;
  }
  lock.lock();
  return lock;
}

void WorkerPool::serve() {
  constexpr std::chrono::seconds kIdleLife(1);

  std::unique_lock lock(mutex_);
  while (has_tasks_.wait_for(lock, kIdleLife, [&] { return !tasks_.empty(); })) {
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    is_wanted_ = !tasks_.empty();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock = linger();
  }
  --threads_;
}

}  // namespace mycoll
