#pragma once

#include <deque>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "net/control/handshake.h"
#include "os/epoll.h"

namespace mycoll {

// One way to reach a peer's listener.
struct Route {
  // A rank that forwards the connection. It may belong to another group than the peer.
  struct Hop {
    Address address;
    Credentials credentials;  // Ours, in its group.
    int rank;
  };

  Address address;
  std::optional<Address> source = std::nullopt;  // See Socket::connect().
  std::vector<Hop> hops = {};  // NOLINT(readability-redundant-member-init): g++ wants it.
  // The peer's host is known to be at `address`. If no listener is there, the peer has ended.
  bool is_proven = false;

  // Where the socket connects to if `passed` is 0, and else where the latest of so many hops does.
  [[nodiscard]] const Address& address_after(size_t passed) const {
    return passed < hops.size() ? hops[passed].address : address;
  }
  [[nodiscard]] std::string text() const;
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
    kFailed,   // No address worked, and none is worth another try.
  };

  // If `is_patient`, it tries again without end where the network fails, and gives up only where it
  // is turned away.
  ConnectAttempt(const Credentials& credentials, const ConnectionId& id,
                 const std::vector<Route>& routes, bool is_patient = false);

  // Makes what progress it can. Call it after each refresh of `epoll`, and regularly, until the
  // outcome is no longer kPending.
  Outcome advance(const Epoll& epoll);

  // Whether the peer has replied at some address and has been sent our proof.
  [[nodiscard]] bool is_replied_to() const { return has_winner_; }
  [[nodiscard]] const ConnectionId& id() const { return id_; }
  // Whether a proven route has shown that the peer no longer listens.
  [[nodiscard]] bool has_peer_ended() const { return has_peer_ended_; }
  // The route that worked. Valid after kConnected.
  [[nodiscard]] const Route& route() const { return tries_.front().target.route; }
  // Gives up the connected socket. Valid after kConnected.
  Socket release();
  // The result so far at each address that was tried, for error messages.
  [[nodiscard]] std::string describe() const;

 private:
  struct Target {
    Route route;
    int rejections = 0;
    int silences = 0;
    Clock::time_point not_before = Clock::time_point::min();
  };

  struct Try {
    Target target;
    HandshakeClient client;  // With the next hop, or with the peer once all hops are passed.
    size_t hops_passed = 0;
    bool awaits_verdict_of_hop = false;
  };

  void start_next(const Epoll& epoll);
  [[nodiscard]] HandshakeClient greet(Socket socket, const Route& route, size_t hops_passed) const;
  // Goes through the handshakes with the hops. Returns whether only the peer's is left.
  bool pass_hops(Try& one) const;
  void read_replies(const Epoll& epoll);
  void drop_silent_tries();
  void give_up_on(std::list<Try>::iterator failed, const Error& error);
  void retry_later(Target target);

  Credentials credentials_;
  ConnectionId id_;
  bool is_patient_;
  bool has_peer_ended_ = false;
  std::deque<Target> untried_;
  std::list<Try> tries_;
  bool has_winner_ = false;  // The peer has replied, and `tries_` holds only that try.
  Clock::time_point next_start_;
  std::map<std::string, std::string> failures_;  // The latest, by Route::text().
};

}  // namespace mycoll
