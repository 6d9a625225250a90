#include "engine/progress/progress_thread.h"

#include <algorithm>
#include <utility>

#include "base/per_process.h"
#include "engine/progress/backoff.h"

namespace mycoll {

ProgressThread& ProgressThread::instance() { return per_process<ProgressThread>(); }

ProgressThread::ProgressThread()
    : doorbell_memory_(create_shared_memory(sizeof(Doorbell))),
      doorbell_(doorbell_memory_, sizeof(Doorbell)) {}

void ProgressThread::add(std::shared_ptr<Client> client) {
  clients_.add(std::move(client), "mycoll-progress", [this] { run(); });
}

void ProgressThread::remove(const Client& client) {
  clients_.remove(client);
  wake();
}

void ProgressThread::wake() {
  idle_bell_.ring();
  doorbell().ring();
}

void ProgressThread::run() {
  bool has_clients = true;
  Clock::time_point next_tick;
  const auto poll = [&] {
    const auto clients = has_clients ? clients_.current() : nullptr;
    has_clients = clients != nullptr;
    if (!has_clients) return Activity::kMoving;  // Prevents a sleep, so the loop ends at once.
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
    if (activity == Activity::kWaiting || activity == Activity::kPolling) {
      const auto has_work = [&] { return poll() != activity; };
      backoff.pause(doorbell(), has_work, activity == Activity::kPolling);
      continue;
    }
    backoff.reset();
    if (activity == Activity::kIdle) {
      idle_bell_.sleep_unless([&] { return poll() != Activity::kIdle; }, kCheckInterval);
    }
  }
}

}  // namespace mycoll
