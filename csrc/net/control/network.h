#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "net/control/connection_manager.h"
#include "net/control/socket_thread.h"

namespace mycoll {

// A rank's TCP sockets to the ranks that it reaches over the network. They are made on demand and
// in the background. Sockets for data are handed to their users. Each peer also gets a control
// socket, which carries messages that are opaque to this class, and whose end shows that the peer
// is gone. Thread-safe.
class Network final : public SocketThread::Client, public std::enable_shared_from_this<Network> {
 public:
  // For peers to take the last of a rank's data when it leaves. One that needs longer is stopped.
  static constexpr std::chrono::seconds kShutdownTimeout{5};

  // They run on the socket thread, and never after close() has returned.
  struct Handlers {
    std::function<void(int peer, std::string_view message)> on_message;
    std::function<void()> on_incoming;
  };

  struct Ending {
    std::optional<std::string> goodbye;  // Empty unless the peer left in good order.
    uint64_t last_heard;
  };

  // Starts listening. `ours` are all of this host's interfaces.
  Network(const Credentials& credentials, const std::vector<Interface>& chosen,
          std::vector<Interface> ours, Log log);

  // What peers need to call us: addresses, separated by commas.
  [[nodiscard]] std::string listing() const;
  // Takes every rank's listing.
  void set_directory(std::vector<std::string> listings);
  // Starts answering calls.
  void open(Handlers handlers);
  // Tells the peers that we leave, and closes all sockets that were not taken.
  void close(const std::string& goodbye = "");

  // Asks for a connection, and returns it once it is there.
  std::optional<Socket> take(const ConnectionId& id);
  // Peers whose connections for the CPU's links wait to be taken.
  [[nodiscard]] bool has_incoming() const { return has_incoming_; }
  [[nodiscard]] std::vector<int> incoming_peers() const;

  // Sends a control message to every peer that has a control socket, or gets one later.
  void broadcast(std::string_view message);
  // Opens a control socket to `peer`, which from then on receives what is published.
  void add_subscriber(int peer);
  // Sends a control message that supersedes the last published one to the subscribers. One that
  // falls behind, or connects later, gets only the latest.
  void publish(std::string_view message);

  // Where the takers of connections note the identity of the peer's latest message.
  std::atomic<uint64_t>& last_heard_from(int peer);
  // Empty unless the peer has hung up its line.
  [[nodiscard]] std::optional<Ending> ending_of(int peer) const;

  // Notes that a connection which was taken has ended.
  void record_lost_connection(int peer, const std::string& reason);
  // What became of a peer, such as "exited". Empty until its last data has had time to arrive.
  [[nodiscard]] std::string loss_of(int peer) const;
  // Empty unless we are still trying to reach the peer.
  [[nodiscard]] std::string describe_attempts(int peer) const;

  [[nodiscard]] int fd() const override { return epoll_.fd(); }
  bool serve() override;

 private:
  // A later sign replaces an earlier one only if it tells more.
  enum class Evidence : uint8_t { kLostConnection, kUnreachable, kControlSocketClosed, kGoodbye };

  struct Received {
    int peer;
    std::string message;
  };
  struct PeerLoss {
    Evidence evidence;
    std::string text;
    Clock::time_point counts_from;
  };

  [[nodiscard]] std::vector<Address> addresses_of(int peer) const;
  void deliver_published();
  void admit(ConnectionManager::Result result);
  // Returns whether the line has ended.
  bool read_control_socket(int peer, ControlSocket& control, std::vector<Received>& received);
  void record_loss(int peer, Evidence evidence, std::string text);
  void update_has_incoming();

  std::mutex handling_;  // Held while handlers run, which may call back. Taken before mutex_.
  Handlers handlers_;

  mutable std::mutex mutex_;
  Epoll epoll_;
  std::unique_ptr<ConnectionManager> manager_;  // Null once closed.
  std::vector<Interface> ours_;
  std::vector<std::string> directory_;
  std::set<ConnectionId> asked_;
  std::map<ConnectionId, Socket> untaken_;
  std::atomic<bool> has_incoming_ = false;
  std::map<int, ControlSocket> controls_;
  std::map<int, PeerLoss> losses_;
  std::map<int, std::string> goodbyes_;
  std::map<int, std::atomic<uint64_t>> last_heard_;
  std::map<int, bool> subscribers_;  // By rank: whether `published_` has yet to be sent to it.
  std::string published_;
  std::vector<std::string> broadcasts_;
};

}  // namespace mycoll
