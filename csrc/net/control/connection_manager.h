#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/log.h"
#include "net/control/connect_attempt.h"
#include "net/control/listener.h"

namespace mycoll {

// Opens and accepts a rank's TCP connections: one for each ConnectionId, whichever side connects
// first, and any number for Topic::kForwarding. Drops any connection that fails the handshake. No
// function blocks. Not thread-safe.
class ConnectionManager {
 public:
  static constexpr size_t kMaxUnauthenticated = 128;  // See Listener::Options.

  // A new connection, outgoing or incoming, or the failure of an outgoing one.
  struct Result {
    ConnectionId id;
    Socket socket;        // Not open if no address worked.
    std::string failure;  // If `socket` is not open, what went wrong at each address.
    bool is_forwarded = false;
    bool has_peer_ended = false;  // See ConnectAttempt::has_peer_ended().
  };

  // Listens on each of `interfaces` that allows it, and throws an Error if none does. `epoll` must
  // outlive this object.
  ConnectionManager(const Credentials& credentials, const std::vector<Interface>& interfaces,
                    Epoll& epoll, Log log);

  // The interfaces on which this rank listens, with the ports in their addresses.
  [[nodiscard]] const std::vector<Interface>& interfaces() const { return listener_.interfaces(); }

  // Starts to connect to `id.peer` by `routes`; serve() returns the result. Does nothing if `id`
  // or a later generation is already connected or has been tried before.
  void connect(const ConnectionId& id, std::vector<Route> routes);
  // Makes later attempts at main paths patient; see ConnectAttempt. Until then a network that does
  // not work is probably set up wrongly, and the user should hear of that at once.
  void become_patient() { is_patient_ = true; }
  // Ends the attempts to connect to `peer`.
  void give_up_on(int peer);
  // Ends all attempts, and from now on accepts only connections for Topic::kForwarding.
  void keep_only_forwarding();
  // Accepts connections, advances all handshakes, and returns the new results. Call it after each
  // refresh of the epoll, and regularly while is_busy().
  std::vector<Result> serve();
  // Whether something is pending that needs serve() even if no socket becomes ready.
  [[nodiscard]] bool is_busy() const { return !attempts_.empty() || listener_.is_busy(); }
  // How a pending attempt at a main path to `peer` has fared, for error messages. Empty if there is
  // none.
  [[nodiscard]] std::string describe_attempts(int peer) const;

 private:
  // Keeps an accepted connection, unless there is or will be another with its ID.
  void judge(Listener::Accepted accepted, std::vector<Result>& results);
  // Advances an outgoing connection. Returns true once the attempt is over.
  bool advance_attempt(ConnectAttempt& attempt, std::vector<Result>& results);
  void hand_over(const ConnectionId& id, Socket socket, bool is_forwarded,
                 std::vector<Result>& results);

  Credentials credentials_;
  Epoll& epoll_;
  Listener listener_;
  bool only_forwards_ = false;
  bool is_patient_ = false;
  std::map<ConnectionId::Key, ConnectAttempt> attempts_;
  // The first generation for which no attempt has been started, and that has not been connected.
  std::map<ConnectionId::Key, uint32_t> first_untried_;
  std::map<ConnectionId::Key, uint32_t> first_unconnected_;
  std::set<std::string> working_ips_;  // Of the other ends of connections that have been made.
};

}  // namespace mycoll
