#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "base/clock.h"

namespace mycoll::backend {

// Runs what the engine's threads must not: futures' callbacks, and the release of tensors. Either
// may need the GIL, and a callback may wait for another collective. Thread-safe.
//
// Tasks start in order, and normally run one at a time. If one takes more than 2 ms, the next
// starts on another thread, since the slow one may be waiting for it. Threads start on demand and
// end when idle.
class CallbackPool {
 public:
  static CallbackPool& instance();

  // Keeps one thread alive for as long as the result lives, so that tasks still run once the
  // process may start no more threads. Throws an Error if that is so already.
  [[nodiscard]] std::shared_ptr<void> retain();

  void post(std::function<void()> task);

  // Waits up to `grace` for the posted tasks, and starts none after that. For the exit of the
  // Python interpreter.
  void stop(Duration grace);

 private:
  void add_thread();
  void try_to_add_thread();
  void serve();

  std::mutex mutex_;
  std::condition_variable has_tasks_;
  std::condition_variable is_drained_;
  std::deque<std::function<void()>> tasks_;
  std::atomic<int> retainers_ = 0;
  int idle_threads_ = 0;
  int running_tasks_ = 0;
  Clock::time_point last_start_;
  bool is_stopped_ = false;
};

// Runs a hook of the program's, and prints its exception, for which there is no caller.
void run_hook(const char* kind, const std::function<void()>& hook);

}  // namespace mycoll::backend
