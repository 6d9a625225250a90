#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <mutex>

#include "base/clock.h"

namespace mycoll::backend {

// What torch wants run when a group fails, such as the flight recorder's dump. Thread-safe.
class AbortHooks {
 public:
  void add(int64_t id, std::function<void()> hook);
  void remove(int64_t id);
  // Takes the hooks that `other` has not started.
  void take_from(AbortHooks& other);

  // Starts the hooks on a callback thread, unless they have been started. Does not block.
  void start();
  // Calls start(), and waits until the hooks have ended or `limit` has passed.
  void run(Duration limit);

  // Waits, for a limited time, until all hooks that any group has started have ended. For the end
  // of the process.
  static void finish_all();

 private:
  std::mutex mutex_;
  std::map<int64_t, std::function<void()>> hooks_;
  std::shared_future<void> have_ended_;  // Valid once they have been started.
};

}  // namespace mycoll::backend
