#pragma once

#include <list>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/log.h"
#include "net/control/handshake.h"
#include "net/control/interfaces.h"
#include "os/epoll.h"

namespace mycoll {

// Accepts TCP connections, and hands out those whose client proves that it knows the secret. What
// other clients can occupy is limited in number and in time. No function blocks. Not thread-safe.
class Listener {
 public:
  // How long an accepted connection has to finish the handshake.
  static constexpr std::chrono::seconds kHandshakeTimeout{10};

  struct Options {
    std::string owner;  // For the log, such as "rank 3".
    // How many accepted connections may lack a valid Hello. Beyond that, the oldest is closed.
    size_t max_unauthenticated;
    Log log;
  };

  // A connection whose client has proved itself, and waits for HandshakeServer::send_verdict(). The
  // epoll still watches its socket.
  struct Accepted {
    ConnectionId id;
    HandshakeServer server;
  };

  // Listens on each of `interfaces` that allows it, and throws an Error if none does. `epoll` must
  // outlive this object.
  Listener(const Credentials& credentials, const std::vector<Interface>& interfaces,
           const Epoll& epoll, Options options);

  // The interfaces on which it listens, with the ports in their addresses.
  [[nodiscard]] const std::vector<Interface>& interfaces() const { return interfaces_; }

  // Accepts connections and advances their handshakes. Call it after each refresh of the epoll, and
  // regularly while is_busy().
  std::vector<Accepted> serve();
  // Whether something is pending that needs serve() even if no socket becomes ready.
  [[nodiscard]] bool is_busy() const { return !handshaking_.empty() || lacks_descriptors_; }

 private:
  struct Incoming {
    HandshakeServer server;
    std::string origin;
    Clock::time_point deadline;
  };

  void accept_all(const Socket& socket, std::vector<Accepted>& accepted);
  // Advances a handshake. Returns true once the connection is in `accepted`, or is to be dropped.
  bool advance(Incoming& incoming, std::vector<Accepted>& accepted) const;

  Credentials credentials_;
  const Epoll& epoll_;
  Options options_;
  std::vector<Interface> interfaces_;
  std::vector<Socket> sockets_;
  // accept() has failed, probably for lack of descriptors. The sockets are edge-triggered, so it
  // must be retried without an event.
  bool lacks_descriptors_ = false;
  std::list<Incoming> handshaking_;
};

}  // namespace mycoll
