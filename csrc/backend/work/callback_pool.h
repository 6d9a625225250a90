#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "base/clock.h"

namespace mycoll::backend {

// Runs what the engine's threads must not: futures' callbacks, and the release of tensors. Both may
// need the GIL, and a callback may wait for another collective.
//
// Tasks run one after another, but one that takes long no longer holds up the next, which it may
// be waiting for. Threads start on demand and end when idle.
class CallbackPool {
 public:
  static CallbackPool& instance();

  void post(std::function<void()> task);

  // Waits for the tasks so far and runs no later one, since the interpreter is about to go.
  void stop(Duration grace);

 private:
  void add_thread();
  void serve();

  std::mutex mutex_;
  std::condition_variable has_tasks_;
  std::condition_variable is_drained_;
  std::deque<std::function<void()>> tasks_;
  int idle_threads_ = 0;
  int running_tasks_ = 0;
  Clock::time_point last_start_;
  bool is_stopped_ = false;
};

}  // namespace mycoll::backend
