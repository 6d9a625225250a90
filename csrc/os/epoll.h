#pragma once

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/error.h"
#include "os/socket.h"

namespace mycoll {

// Tells which of many sockets are ready, in one system call. A closed socket drops out by itself.
class Epoll {
 public:
  // For watch(): level-triggered, so the socket is ready for as long as it has unread data.
  static constexpr uint32_t kWhileReadable = EPOLLIN;
  // For watch(): edge-triggered, so it is ready once each time it becomes readable or writable.
  static constexpr uint32_t kOnChange = EPOLLIN | EPOLLOUT | EPOLLET;

  // The epoll descriptor, which is itself readable while any watched socket is ready.
  [[nodiscard]] int fd() const { return fd_.number(); }

  void watch(const Socket& socket, uint32_t when) const {
    epoll_event event{when, {.fd = socket.fd()}};
    if (epoll_ctl(fd(), EPOLL_CTL_ADD, socket.fd(), &event) != 0) throw_errno("epoll_ctl");
  }
  void forget(const Socket& socket) const { epoll_ctl(fd(), EPOLL_CTL_DEL, socket.fd(), nullptr); }

  // Polls without waiting. is_ready() answers from this poll until the next refresh() or clear().
  void refresh() { count_ = std::max(epoll_wait(fd(), events_.data(), kBatch, 0), 0); }
  void clear() { count_ = 0; }
  [[nodiscard]] bool is_ready(const Socket& socket) const {
    return std::ranges::any_of(std::span(events_).first(count_), [&](const epoll_event& event) {
      return event.data.fd == socket.fd();
    });
  }

 private:
  static constexpr int kBatch = 64;

  PrivateFd fd_{epoll_create1(EPOLL_CLOEXEC), "epoll_create1"};
  std::array<epoll_event, kBatch> events_{};
  size_t count_ = 0;
};

}  // namespace mycoll
