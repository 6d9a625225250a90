#include "watch/watchdog.h"

#include "base/per_process.h"
#include "os/thread.h"

namespace mycoll {

Watchdog& Watchdog::instance() { return per_process<Watchdog>(); }

void Watchdog::add(Client& client) {
  const std::scoped_lock lock(mutex_);
  if (!is_running_) start_thread("mycoll-watchdog", [this] { run(); });
  is_running_ = true;
  clients_.push_back(&client);
}

void Watchdog::remove(Client& client) {
  const std::scoped_lock lock(mutex_);
  std::erase(clients_, &client);
  if (clients_.empty()) wake();
}

void Watchdog::wake() {
  was_woken_ = true;
  bell_.ring();
}

void Watchdog::run() {
  using namespace std::chrono_literals;
  std::unique_lock lock(mutex_);
  while (!clients_.empty()) {
    bool is_hurried = false;
    for (Client* client : clients_) is_hurried |= client->check();
    lock.unlock();
    bell_.sleep_unless([&] { return was_woken_.exchange(false); }, is_hurried ? 10ms : 50ms);
    lock.lock();
  }
  is_running_ = false;
}

}  // namespace mycoll
