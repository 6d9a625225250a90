#pragma once

#include <deque>
#include <list>
#include <string>
#include <vector>

#include "base/clock.h"
#include "net/control/handshake.h"
#include "os/epoll.h"

namespace mycoll {

// One outgoing connection in the making. It tries the peer's addresses in order, but does not wait
// for one that swallows packets: each gets a head start on the next, and the first at which the
// peer answers wins.
class ConnectAttempt {
 public:
  enum class Outcome : uint8_t {
    kPending,
    kConnected,
    kCrossed,  // The peer has called us for the same purpose, and keeps that connection.
    kFailed,
  };

  ConnectAttempt(const Credentials& credentials, const ConnectionId& id,
                 const std::vector<Address>& addresses);

  Outcome advance(const Epoll& epoll);

  [[nodiscard]] bool is_answered() const { return has_winner_; }
  // Once connected.
  [[nodiscard]] const Address& address() const { return tries_.front().target.address; }
  Socket release() { return tries_.front().client.control().release(); }
  // What each address has done so far.
  [[nodiscard]] std::string describe() const;

 private:
  struct Target {
    Address address;
    int attempts_left;
  };

  struct Try {
    Target target;
    HandshakeClient client;
  };

  void start_next(const Epoll& epoll);
  void listen_for_answers(const Epoll& epoll);
  void give_up_on(std::list<Try>::iterator failed, const Error& error);

  Credentials credentials_;
  ConnectionId id_;
  std::deque<Target> untried_;
  std::list<Try> tries_;
  bool has_winner_ = false;  // It is then the only try.
  Clock::time_point next_start_;
  std::string failures_;
};

}  // namespace mycoll
