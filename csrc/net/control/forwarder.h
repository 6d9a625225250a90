#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "base/clock.h"
#include "net/control/socket_thread.h"
#include "os/epoll.h"

namespace mycoll {

// Joins ranks whose hosts no cable joins. A client that has proved the group's secret sends one
// request(), which names the next address. The Forwarder connects to it, and from then on only
// copies bytes both ways, so the ranks at the two ends run their own handshake. Thread-safe.
//
// Each end sees the other's close or refusal as a clean end of the stream, and the loss of a
// forwarding rank as a reset. A living rank is thus never taken to have exited.
class Forwarder final : public SocketThread::Client,
                        public std::enable_shared_from_this<Forwarder> {
 public:
  // The message that asks for a connection to `next`, where another Forwarder may be listening.
  static std::string request(const Address& next, bool is_forwarder);

  // It connects only to addresses for which `may_reach` holds.
  explicit Forwarder(std::function<bool(const Address&)> may_reach);
  ~Forwarder() override;
  Forwarder(const Forwarder&) = delete;
  Forwarder& operator=(const Forwarder&) = delete;

  // Takes an authenticated connection, from a rank or from the Forwarder before this one. This
  // object lives on until the connection has ended. Throws an Error if the thread cannot start.
  void add(Socket client, bool is_forwarder);
  // Whether all connections have ended. SocketThread::instance() is woken when they have.
  [[nodiscard]] bool is_idle() const { return connections_ == 0; }
  // When something last happened on any connection.
  [[nodiscard]] Clock::time_point last_active() const { return last_active_; }

  [[nodiscard]] int fd() const override { return epoll_.fd(); }
  bool serve() override;

 private:
  class Side;
  class Tunnel;

  std::function<bool(const Address&)> may_reach_;
  Epoll epoll_;
  std::list<Tunnel> tunnels_;  // Only for the thread.
  std::atomic<Clock::time_point> last_active_ = Clock::now();

  std::mutex mutex_;  // Guards `added_`, and changes to `connections_`.
  std::list<Tunnel> added_;
  std::atomic<size_t> connections_ = 0;
};

}  // namespace mycoll
