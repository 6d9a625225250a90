#pragma once

#include <list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/log.h"
#include "net/control/connect_attempt.h"
#include "net/control/interfaces.h"

namespace mycoll {

// Makes a rank's TCP connections, one for each purpose whichever side calls first, and keeps
// everybody else out. No call blocks. Not thread-safe.
class ConnectionManager {
 public:
  // Callers who have not yet proved themselves: how many at a time, and for how long.
  static constexpr size_t kMaxUnproved = 128;
  static constexpr std::chrono::seconds kTimeToProve{10};

  struct Result {
    ConnectionId id;
    Socket socket;        // Not open if no address worked.
    std::string failure;  // Then, why not.
  };

  // Listens on those of the interfaces that allow it.
  ConnectionManager(const Credentials& credentials, const std::vector<Interface>& interfaces,
                    Epoll& epoll, Log log);

  [[nodiscard]] std::vector<Address> addresses() const;

  // Has no effect if the purpose is already taken care of.
  void connect(const ConnectionId& id, std::vector<Address> addresses);
  // To be called after each refresh of the epoll, and regularly while is_busy().
  std::vector<Result> serve();
  [[nodiscard]] bool is_busy() const {
    return !attempts_.empty() || !answering_.empty() || lacks_descriptors_;
  }
  // Empty unless we are still trying to reach the peer.
  [[nodiscard]] std::string describe_attempts(int peer) const;

 private:
  struct Incoming {
    HandshakeServer server;
    std::string origin;
    Clock::time_point deadline;
  };

  void accept_incoming(std::vector<Result>& results);
  // Both return whether they are done with the connection.
  bool advance_incoming(Incoming& incoming, std::vector<Result>& results);
  bool advance_attempt(const ConnectionId& id, ConnectAttempt& attempt,
                       std::vector<Result>& results);
  void hand_over(const ConnectionId& id, Socket socket, std::vector<Result>& results);

  Credentials credentials_;
  Epoll& epoll_;
  Log log_;
  std::vector<Socket> listeners_;
  bool lacks_descriptors_ =
      false;  // Of descriptors, so that callers are still waiting to be accepted.
  std::list<Incoming> answering_;
  std::map<ConnectionId, ConnectAttempt> attempts_;
  std::set<ConnectionId> called_;
  std::set<ConnectionId> connected_;
  std::set<std::string> working_ips_;
};

}  // namespace mycoll
