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

  // How many threads a rank of a group this large can keep busy without taking another rank's core.
  uint32_t fair_share(int ranks);

  // Offers `task` to that many threads. They may take it up late, or never.
  void submit(const std::function<void()>& task, uint32_t helpers);

 private:
  void serve();
  std::unique_lock<std::mutex> linger();

  std::mutex mutex_;
  std::condition_variable has_tasks_;
  std::deque<std::function<void()>> tasks_;
  std::atomic<bool> is_wanted_ = false;  // Whether there are any, for those who linger.
  uint32_t threads_ = 0;
  int most_ranks_ = 1;  // In any group so far: a subgroup's ranks share the host with the others.
};

}  // namespace mycoll
