#include "engine/cuda/shared_executor.h"

#include <algorithm>
#include <thread>

namespace mycoll {
namespace {

constexpr Clock::time_point kNever = Clock::time_point::max();

// Long enough for every kernel that is stuck to say so again.
constexpr std::chrono::milliseconds kStuckCheckInterval(50);

}  // namespace

void SharedExecutor::check(Collective call, int device) const {
  const int bound = device_;
  require(bound < 0 || bound == device, name_of(call), ": this rank uses cuda:", bound,
          " in this group, but the tensor is on cuda:", device);
  require(!is_suspended_, name_of(call), ": the group is suspended; call resume() first");
}

CudaTotals SharedExecutor::totals() {
  const std::scoped_lock reading(totals_mutex_);
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && executor_) totals_ = executor_->totals();
  return totals_;
}

// Never blocks on the mutex, since the driver may be blocking the thread that holds it.
bool SharedExecutor::poll_until(const std::function<bool()>& is_done, Clock::time_point deadline) {
  while (true) {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && is_done()) return true;
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

bool SharedExecutor::is_idle() const {
  return entered_ == 0 && (!executor_ || executor_->is_idle());
}

void SharedExecutor::wait_for_collectives(Clock::time_point deadline) {
  poll_until([&] { return !executor_ || executor_->is_idle_but_for_messages(); }, deadline);
}

bool SharedExecutor::wait_until_idle(Clock::time_point deadline) {
  return poll_until([&] { return is_idle(); }, deadline);
}

bool SharedExecutor::finish_before_leaving(Clock::time_point deadline) {
  health_.begin_leaving();
  Clock::time_point next_check = deadline_after(kStuckCheckInterval);
  return poll_until(
      [&] {
        if (is_idle()) return true;
        if (entered_ != 0 || Clock::now() < next_check) return false;
        next_check = deadline_after(kStuckCheckInterval);
        return are_only_unmatched_messages_left();
      },
      deadline);
}

// A stuck receive is given up. A stuck send is kept for as long as its peer may still ask for it.
// Ranks that leave with sends for each other therefore announce when they take no more.
bool SharedExecutor::are_only_unmatched_messages_left() {
  const std::vector<PendingLink> links = executor_->take_pending_links();
  const auto may_receive = [](const PendingLink& link) {
    return !link.is_outgoing && !link.is_stuck;
  };
  if (!executor_->is_idle_but_for_messages() || std::ranges::any_of(links, may_receive))
    return false;
  health_.stop_receiving();
  return std::ranges::all_of(links, [&](const PendingLink& link) {
    return link.is_stuck && (!link.is_outgoing || health_.has_stopped_receiving(link.peer));
  });
}

bool SharedExecutor::shut_down() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return lock && (!executor_ || executor_->shut_down());
}

void SharedExecutor::close() {
  poll_until(
      [&] {
        if (entered_ == 0) executor_.reset();
        return !executor_;
      },
      kNever);
}

void SharedExecutor::suspend(const std::function<void()>& barrier) {
  const std::scoped_lock turn(collectives_mutex_);
  if (is_suspended_.exchange(true)) return;
  poll_until(
      [&] {
        if (executor_) health_.mark_awaited(executor_->all_messages());
        return is_idle();
      },
      kNever);
  barrier();  // Until then, a peer's kernel may still write to our memory.
  const Entry entry(*this);
  if (executor_) failing_the_group([&] { executor_->suspend(); });
}

void SharedExecutor::resume(const std::function<void()>& barrier) {
  const std::scoped_lock turn(collectives_mutex_);
  if (!is_suspended_) return;
  if (const Entry entry(*this); executor_) failing_the_group([&] { executor_->resume(); });
  barrier();  // A peer that is still resuming would misread a request to connect.
  is_suspended_ = false;
}

}  // namespace mycoll
