#include "backend/work/completion_hooks.h"

#include <algorithm>
#include <utility>

#include "backend/work/callback_pool.h"
#include "backend/work/waiting.h"

namespace mycoll::backend {

void CompletionHooks::set_hook(Hook hook) {
  const std::scoped_lock lock(mutex_);
  TORCH_CHECK_VALUE(!hook_, "mycoll: the group has a completion hook already");
  hook_ = std::make_shared<Hook>(std::move(hook));
  is_wanted_ = true;
}

void CompletionHooks::extend_timeout(Duration extension) {
  extension = std::clamp(extension, Duration::zero(), kLongestExtension);
  if (const auto communicator = communicator_.lock()) communicator->extend_timeout(extension);
  const std::scoped_lock lock(mutex_);
  next_extension_ += extension;
  is_wanted_ = true;
}

Work::Observer CompletionHooks::observer_for(const CallInfo& info, bool is_waited_for) {
  if (!is_wanted_) return nullptr;
  const std::scoped_lock lock(mutex_);
  is_wanted_ = hook_ != nullptr;
  if (is_waited_for) ++observers_;
  // Also ends the observation if the observer is dropped, because the call could not start.
  std::shared_ptr<void> observation(
      nullptr,
      [self = shared_from_this(), is_waited_for, extension = std::exchange(next_extension_, {})](
          void* /*nothing*/) { self->end_observation(extension, is_waited_for); });
  return [observation = std::move(observation), hook = hook_, info, started = Clock::now()](
             c10d::WorkResult result, Duration took) mutable {
    if (hook && result == c10d::WorkResult::SUCCESS) {
      run_hook("the completion hook", [&] {
        (*hook)(
            std::make_shared<c10d::WorkInfo>(info.type, info.number, started, Clock::now(), took));
      });
    }
    observation.reset();
  };
}

void CompletionHooks::wait_for_observers(Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  has_no_observers_.wait_until(lock, deadline, [&] { return observers_ == 0; });
}

void CompletionHooks::end_observation(Duration extension, bool is_waited_for) {
  if (const auto communicator = communicator_.lock()) communicator->extend_timeout(-extension);
  const std::scoped_lock lock(mutex_);
  if (is_waited_for && --observers_ == 0) has_no_observers_.notify_all();
}

}  // namespace mycoll::backend
