#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "backend/work/work.h"

namespace mycoll::backend {

// What has to happen when a group's calls end: the program's completion hook runs, and extensions
// of the timeout lapse. Thread-safe.
class CompletionHooks : public std::enable_shared_from_this<CompletionHooks> {
 public:
  using Hook = std::function<void(std::shared_ptr<c10d::WorkInfo>)>;

  explicit CompletionHooks(std::weak_ptr<Communicator> communicator)
      : communicator_(std::move(communicator)) {}

  // Has `hook` run after each later call that succeeds.
  void set_hook(Hook hook);
  // Lengthens the group's timeout from now until the next call to start has ended.
  void extend_timeout(Duration extension);

  // The observer for a call that is starting. Null if its end concerns nobody, as is usual.
  Work::Observer observer_for(const CallInfo& info, bool is_waited_for);
  // Waits until the observers with `is_waited_for` have run, or the deadline has passed.
  void wait_for_observers(Clock::time_point deadline);

 private:
  void end_observation(Duration extension, bool is_waited_for);

  std::weak_ptr<Communicator> communicator_;
  std::atomic<bool> is_wanted_ = false;  // Lets observer_for() skip the lock.
  std::mutex mutex_;
  std::shared_ptr<const Hook> hook_;
  Duration next_extension_ = Duration::zero();
  int observers_ = 0;
  std::condition_variable has_no_observers_;
};

}  // namespace mycoll::backend
