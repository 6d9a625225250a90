#include "engine/progress_thread.h"

#include <pthread.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "base/per_process.h"
#include "engine/backoff.h"

namespace mycoll {

ProgressThread& ProgressThread::instance() { return per_process<ProgressThread>(); }

ProgressThread::ProgressThread()
    : doorbell_memory_(create_shared_memory(sizeof(Doorbell))),
      doorbell_(doorbell_memory_, sizeof(Doorbell)),
      clients_(std::make_shared<Clients>()) {}

void ProgressThread::add(std::shared_ptr<Client> client) {
  const std::scoped_lock lock(mutex_);
  auto clients = std::make_shared<Clients>(*clients_);
  clients->push_back(std::move(client));
  clients_ = std::move(clients);
  if (!is_running_) std::thread([this] { run(); }).detach();
  is_running_ = true;
}

void ProgressThread::remove(const Client& client) {
  {
    const std::scoped_lock lock(mutex_);
    auto clients = std::make_shared<Clients>(*clients_);
    std::erase_if(*clients, [&](const auto& other) { return other.get() == &client; });
    clients_ = std::move(clients);
  }
  wake();
}

void ProgressThread::wake() {
  idle_bell_.ring();
  doorbell().ring();
}

std::shared_ptr<const ProgressThread::Clients> ProgressThread::current_clients() {
  const std::scoped_lock lock(mutex_);
  is_running_ = !clients_->empty();
  return is_running_ ? clients_ : nullptr;
}

void ProgressThread::run() {
  pthread_setname_np(pthread_self(), "mycoll-progress");
  bool has_clients = true;
  Clock::time_point next_tick;
  const auto poll = [&] {
    const auto clients = has_clients ? current_clients() : nullptr;
    has_clients = clients != nullptr;
    if (!has_clients) return Activity::kMoving;  // Keeps the thread awake, to end.
    if (Clock::now() >= next_tick) {
      for (const auto& client : *clients) client->tick();
      next_tick = Clock::now() + kCheckInterval;
    }
    Activity activity = Activity::kIdle;
    for (const auto& client : *clients) activity = std::max(activity, client->poll());
    return activity;
  };

  Backoff backoff;
  while (has_clients) {
    const Activity activity = poll();
    if (activity == Activity::kWaiting) {
      backoff.pause(doorbell(), [&] { return poll() != Activity::kWaiting; });
      continue;
    }
    backoff.reset();
    if (activity == Activity::kIdle) {
      idle_bell_.sleep_unless([&] { return poll() != Activity::kIdle; }, kCheckInterval);
    }
  }
}

}  // namespace mycoll
