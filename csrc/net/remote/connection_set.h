#pragma once

#include <algorithm>
#include <list>

#include "net/remote/connection.h"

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

  // To be called until it returns true: then the peers have taken what we sent, and hung up too.
  bool hang_up() {
    bool have_ended = true;
    for (Route& route : routes_) have_ended &= route.hang_up();
    if (!have_ended) poll(true);
    return have_ended;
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
