#pragma once

#include <deque>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "net/control/handshake.h"
#include "os/epoll.h"

namespace mycoll {

// One way to reach a peer's listener.
struct Route {
  Address address;
  std::optional<Address> source = std::nullopt;  // See Socket::connect().
};

// Makes one outgoing connection, including its handshake, without blocking. It tries the
// routes in order, but does not wait for one that drops packets: each gets a head start on the
// next, and the first at which the peer replies wins.
class ConnectAttempt {
 public:
  enum class Outcome : uint8_t {
    kPending,
    kConnected,
    kCrossed,  // The peer keeps another connection with this ID, which it has opened to us.
    kFailed,   // No address worked.
  };

  ConnectAttempt(const Credentials& credentials, const ConnectionId& id,
                 const std::vector<Route>& routes);

  // Makes what progress it can. Call it after each refresh of `epoll`, and regularly, until the
  // outcome is no longer kPending.
  Outcome advance(const Epoll& epoll);

  // Whether the peer has replied at some address and has been sent our proof.
  [[nodiscard]] bool is_replied_to() const { return has_winner_; }
  // The address that worked. Valid after kConnected.
  [[nodiscard]] const Address& address() const { return tries_.front().target.route.address; }
  // Gives up the connected socket. Valid after kConnected.
  Socket release() { return tries_.front().client.control().release(); }
  // The result so far at each address that was tried, for error messages.
  [[nodiscard]] std::string describe() const;

 private:
  struct Target {
    Route route;
    int attempts_left;
  };

  struct Try {
    Target target;
    HandshakeClient client;
  };

  void start_next(const Epoll& epoll);
  void read_replies(const Epoll& epoll);
  void give_up_on(std::list<Try>::iterator failed, const Error& error);

  Credentials credentials_;
  ConnectionId id_;
  std::deque<Target> untried_;
  std::list<Try> tries_;
  bool has_winner_ = false;  // The peer has replied, and `tries_` holds only that try.
  Clock::time_point next_start_;
  std::string failures_;
};

}  // namespace mycoll
