#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "engine/cuda/executor.h"
#include "watch/health.h"

namespace mycoll {

// A group's CudaExecutor, as the process's threads share it. The executor is made on first use. A
// thread that waits in it for a peer to connect holds up no other, except that collectives take
// turns. Thread-safe.
class SharedExecutor {
 public:
  // Makes the executor for `device`. `held` is the mutex that its callers will hold.
  using Factory = std::function<std::unique_ptr<CudaExecutor>(int device, std::mutex& held)>;

  SharedExecutor(Health& health, Factory factory) : health_(health), factory_(std::move(factory)) {}

  // The executor's GPU. Empty until its first use.
  [[nodiscard]] std::optional<int> device() const {
    const int device = device_;
    return device < 0 ? std::nullopt : std::optional(device);
  }
  // Throws the UsageError with which use() would refuse `call` on `device`.
  void check(Collective call, int device) const;

  // Returns `action(executor)`, on behalf of `call`. Any exception but a UsageError fails the
  // group, since peers would wait for a kernel that never comes.
  template <class Action>
  auto use(Collective call, int device, const Action& action) {
    std::unique_lock turn(collectives_mutex_, std::defer_lock);
    if (!is_point_to_point(call)) turn.lock();
    const Entry entry(*this);
    check(call, device);
    return failing_the_group([&] {
      if (!executor_) executor_ = factory_(device, mutex_);
      device_ = device;
      return action(*executor_);
    });
  }

  // Returns `question(executor)`, or a default value if there is no executor.
  template <class Question>
  auto ask(const Question& question) const {
    const std::scoped_lock lock(mutex_);
    return executor_ ? question(*executor_) : decltype(question(*executor_)){};
  }
  // See CudaExecutor::totals(). While another thread launches, returns the values last read.
  CudaTotals totals();

  // Waits until the launched collectives have ended, or the deadline has passed.
  void wait_for_collectives(Clock::time_point deadline);
  // Waits until all launched calls have ended. Returns false if the deadline passes first.
  bool wait_until_idle(Clock::time_point deadline);
  // As wait_until_idle(), but gives up messages that nothing waits for: a receive once it has not
  // moved for a second, and a send once its peer takes no more.
  bool finish_before_leaving(Clock::time_point deadline);
  // See CudaExecutor::shut_down().
  bool shut_down();
  // Destroys the executor. The group must have been left, which ends all waits in it.
  void close();
  // Drops the executor without any CUDA call, as a forked child must.
  void leak() { std::ignore = executor_.release(); }

  // Waits for all launched calls, and frees the staging memory. Until resume(), use() refuses every
  // call. All ranks must take part, and `barrier` waits for them. Does nothing if already
  // suspended.
  void suspend(const std::function<void()>& barrier);
  // Undoes suspend(), with all ranks again. Does nothing unless suspended.
  void resume(const std::function<void()>& barrier);
  [[nodiscard]] bool is_suspended() const { return is_suspended_; }

 private:
  // Holds `mutex_`, and counts this thread as inside the executor even while that unlocks it.
  class Entry {
   public:
    explicit Entry(SharedExecutor& owner) : lock_(owner.mutex_), entered_(++owner.entered_) {}
    ~Entry() { --entered_; }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

   private:
    std::scoped_lock<std::mutex> lock_;
    int& entered_;
  };

  template <class Action>
  auto failing_the_group(const Action& action) {
    health_.throw_if_failed();
    try {
      return action();
    } catch (const UsageError&) {
      throw;
    } catch (const std::exception& error) {
      health_.fail(error);
    }
  }
  // Calls `is_done`, with `mutex_` held, until it returns true or the deadline passes.
  bool poll_until(const std::function<bool()>& is_done, Clock::time_point deadline);
  // `mutex_` must be held for these.
  [[nodiscard]] bool is_idle() const;
  bool are_only_unmatched_messages_left();

  Health& health_;
  Factory factory_;
  std::atomic<int> device_ = -1;
  std::atomic<bool> is_suspended_ = false;
  std::mutex collectives_mutex_;  // Taken before `mutex_`.
  mutable std::mutex mutex_;      // Guards the two members below.
  std::unique_ptr<CudaExecutor> executor_;
  int entered_ = 0;
  std::mutex totals_mutex_;
  CudaTotals totals_;
};

}  // namespace mycoll
