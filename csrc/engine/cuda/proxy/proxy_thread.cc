#include "engine/cuda/proxy/proxy_thread.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/per_process.h"
#include "engine/progress/backoff.h"
#include "net/topic.h"
#include "os/numa.h"

namespace mycoll {
namespace {

using Threads = std::array<ProxyThread, kMaxStripes>;

constexpr Duration kSpinTime = std::chrono::milliseconds(10);
constexpr int kPausePerNap = 256;

}  // namespace

ProxyThread& ProxyThread::number(int index) { return per_process<Threads>().at(index); }

void ProxyThread::wake_all() {
  for (ProxyThread& thread : per_process<Threads>()) thread.wake();
}

void ProxyThread::add(std::shared_ptr<Client> client) {
  clients_.add(std::move(client), "mycoll-proxy", [this] { run(); });
  wake();
}

void ProxyThread::remove(const Client& client) {
  clients_.remove(client);
  bell_.ring();
}

void ProxyThread::wake() {
  was_woken_ = true;
  bell_.ring();
}

void ProxyThread::pin_to(std::vector<int> cores) {
  const std::scoped_lock lock(pinning_);
  cores_ = std::move(cores);
  must_pin_ = true;
}

void ProxyThread::run() {
  Clock::time_point last_busy = Clock::now();
  while (const auto clients = clients_.current()) {
    if (must_pin_) {
      const std::scoped_lock lock(pinning_);
      keep_thread_on(cores_);
      must_pin_ = false;
    }
    const Clock::time_point now = Clock::now();
    const Duration pause = now - last_busy;
    bool moved = false;
    for (const auto& client : *clients) moved |= client->poll(pause >= kSpinTime);
    if (moved || was_woken_.exchange(false)) {
      last_busy = now;
    } else if (pause < kSpinTime) {
      sched_yield();
    } else {
      bell_.sleep_unless([&] { return was_woken_.load(); },
                         std::min(pause / kPausePerNap, kCheckInterval));
    }
  }
}

}  // namespace mycoll
