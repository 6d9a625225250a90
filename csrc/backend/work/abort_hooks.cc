#include "backend/work/abort_hooks.h"

#include <condition_variable>
#include <memory>
#include <thread>
#include <utility>

#include "backend/work/callback_pool.h"
#include "base/per_process.h"

namespace mycoll::backend {
namespace {

struct RunningHooks {
  std::mutex mutex;
  std::condition_variable have_ended;
  int count = 0;

  void add(int change) {
    const std::scoped_lock lock(mutex);
    count += change;
    have_ended.notify_all();
  }
};

}  // namespace

void AbortHooks::add(int64_t id, std::function<void()> hook) {
  const std::scoped_lock lock(mutex_);
  hooks_[id] = std::move(hook);
}

void AbortHooks::remove(int64_t id) {
  std::unique_lock lock(mutex_);
  const auto removed = hooks_.extract(id);
  lock.unlock();  // Destroying a Python hook takes the GIL.
}

void AbortHooks::take_from(AbortHooks& other) {
  const std::scoped_lock lock(mutex_, other.mutex_);
  hooks_.merge(other.hooks_);
}

void AbortHooks::start() {
  const std::scoped_lock lock(mutex_);
  if (have_ended_.valid()) return;
  const auto end = std::make_shared<std::promise<void>>();
  have_ended_ = end->get_future();
  if (hooks_.empty()) return end->set_value();
  per_process<RunningHooks>().add(1);
  CallbackPool::instance().post([end, hooks = std::exchange(hooks_, {})] {
    // Lets the flight recorder first learn of the CUDA calls that ended just before the fault.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    for (const auto& [id, hook] : hooks) run_hook("an abort hook", hook);
    end->set_value();
    per_process<RunningHooks>().add(-1);
  });
}

void AbortHooks::run(Duration limit) {
  start();
  const std::shared_future<void> have_ended = have_ended_;  // It is set only once.
  have_ended.wait_for(limit);
}

void AbortHooks::finish_all() {
  auto& running = per_process<RunningHooks>();
  std::unique_lock lock(running.mutex);
  // The flight recorder itself gives up after two attempts of 15 s each.
  running.have_ended.wait_for(lock, std::chrono::seconds(35), [&] { return running.count == 0; });
}

}  // namespace mycoll::backend
