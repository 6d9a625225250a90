#pragma once

#include <pthread.h>

#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "base/error.h"

namespace mycoll {

// Runs `run` on a new, detached thread. `name` must be static and have at most 15 characters.
// Throws an Error if the process may have no more threads.
template <class Run>
void start_thread(const char* name, Run run) {
  try {
    std::thread([name, run = std::move(run)] {
      pthread_setname_np(pthread_self(), name);
      run();
    }).detach();
  } catch (const std::system_error& error) {
    throw Error(concat("cannot start the thread ", name, " (", error.code().message(),
                       "); raise `ulimit -u` or the container's limit on processes"));
  }
}

// Unlocks a mutex that this thread holds, for a scope. Does nothing if it is null.
class Unlocked {
 public:
  explicit Unlocked(std::mutex* held) : mutex_(held) {
    if (mutex_ != nullptr) mutex_->unlock();
  }
  ~Unlocked() {
    if (mutex_ != nullptr) mutex_->lock();
  }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  std::mutex* mutex_;
};

}  // namespace mycoll
