#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>

namespace mycoll {

inline constexpr uint32_t kMaxCpuLanes = 8;

// Threads that help with large CPU collectives, because one core cannot saturate the memory. All
// groups of a process share them. They start on demand and end when idle.
class WorkerPool {
 public:
  // Waking a thread costs tens of microseconds, so helpers stay up this long for the next call.
  static constexpr std::chrono::microseconds kLinger{100};

  static WorkerPool& instance();

  // Offers `task` to `helpers` threads, each of which runs it once. They may start it late, or
  // never: the next submit() withdraws the offers that are still open.
  void submit(const std::function<void()>& task, uint32_t helpers);

 private:
  void serve();
  // Spins for up to kLinger until there is a task, and returns with `mutex_` locked.
  std::unique_lock<std::mutex> linger();

  std::mutex mutex_;
  std::condition_variable has_tasks_;
  std::deque<std::function<void()>> tasks_;
  std::atomic<bool> is_wanted_ = false;  // Whether `tasks_` is non-empty, for linger() to poll.
  uint32_t threads_ = 0;
};

}  // namespace mycoll
