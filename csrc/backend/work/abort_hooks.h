#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <mutex>

namespace mycoll::backend {

// What torch wants run when a group fails, such as the flight recorder's dump. Thread-safe.
class AbortHooks {
 public:
  void add(int64_t id, std::function<void()> hook);
  void remove(int64_t id);

  // Starts the hooks on a callback thread, unless they have been started. Does not block.
  void start();
  // Calls start(), and waits, for a limited time, until the hooks have ended. The program may exit
  // as soon as it learns of the fault, so this must come first.
  void run();

 private:
  std::mutex mutex_;
  std::map<int64_t, std::function<void()>> hooks_;
  std::shared_future<void> have_ended_;  // Valid once they have been started.
};

}  // namespace mycoll::backend
