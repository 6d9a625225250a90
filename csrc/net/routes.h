#pragma once

#include <algorithm>
#include <list>
#include <thread>

#include "net/route.h"

namespace mycoll {

// The routes that one thread at a time serves.
class Routes {
 public:
  Routes(Neighbours& neighbours, Topic topic) : neighbours_(neighbours), topic_(topic) {}

  Route& open(int peer, int stripe, const Staging& staging) {
    return routes_.emplace_back(neighbours_, Purpose{peer, topic_, stripe}, staging, epoll_);
  }

  // As Route::poll. `is_rare` says that the next poll will not follow at once.
  bool poll(bool is_rare) {
    // Where all data goes by RDMA, a system call for each poll would double the latency.
    if (is_rare || std::ranges::any_of(routes_, &Route::needs_socket) ||
        ++polls_ % kPollsPerLook == 0) {
      epoll_.refresh();
    }
    bool moved = false;
    for (Route& route : routes_) moved |= route.poll();
    epoll_.clear();
    return moved;
  }

  void return_credit() {
    for (Route& route : routes_) route.return_credit();
  }

  [[nodiscard]] bool is_settling() const {
    return std::ranges::any_of(routes_, &Route::is_settling);
  }

  // Gives the peers until the deadline to take what we have sent, and to hang up.
  void finish(Clock::time_point deadline) {
    while (true) {
      bool have_ended = true;
      for (Route& route : routes_) have_ended &= route.finish();
      if (have_ended || Clock::now() >= deadline) return;
      if (!poll(true)) std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }

 private:
  static constexpr uint32_t kPollsPerLook = 256;

  Neighbours& neighbours_;
  Topic topic_;
  Epoll epoll_;
  std::list<Route> routes_;
  uint32_t polls_ = 0;
};

}  // namespace mycoll
