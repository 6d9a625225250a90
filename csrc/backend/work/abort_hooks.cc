#include "backend/work/abort_hooks.h"

#include <memory>
#include <thread>
#include <utility>

#include "backend/work/callback_pool.h"

namespace mycoll::backend {

void AbortHooks::add(int64_t id, std::function<void()> hook) {
  const std::scoped_lock lock(mutex_);
  hooks_[id] = std::move(hook);
}

void AbortHooks::remove(int64_t id) {
  std::unique_lock lock(mutex_);
  const auto removed = hooks_.extract(id);
  lock.unlock();  // Destroying a Python hook takes the GIL.
}

void AbortHooks::start() {
  const std::scoped_lock lock(mutex_);
  if (have_ended_.valid()) return;
  const auto end = std::make_shared<std::promise<void>>();
  have_ended_ = end->get_future();
  if (hooks_.empty()) return end->set_value();
  CallbackPool::instance().post([end, hooks = std::exchange(hooks_, {})] {
    // Lets the flight recorder first learn of the CUDA calls that ended just before the fault.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    for (const auto& [id, hook] : hooks) run_hook("an abort hook", hook);
    end->set_value();
  });
}

void AbortHooks::run() {
  start();
  const std::shared_future<void> have_ended = have_ended_;  // It is set only once.
  // The flight recorder itself gives up after two attempts of 15 s each.
  have_ended.wait_for(std::chrono::seconds(35));
}

}  // namespace mycoll::backend
