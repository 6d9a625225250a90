#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "net/control/connection_manager.h"
#include "net/control/directory.h"
#include "net/control/forwarder.h"
#include "net/control/socket_thread.h"
#include "net/outages.h"

namespace mycoll {

// A rank's TCP sockets to the ranks that it reaches over the network. They are made on demand, on
// the SocketThread. Sockets for data are handed out by take(). Each peer also gets a control
// socket, which carries messages that are opaque to this class, and whose end shows that the peer
// is gone. A control socket that breaks is replaced, and a data socket on request. If the hosts
// have no switch, it also forwards other ranks' connections. Thread-safe.
class Network final : public SocketThread::Client, public std::enable_shared_from_this<Network> {
 public:
  // How long a leaving rank waits for its peers to take its last data. A peer that needs longer is
  // assumed to be stopped.
  static constexpr std::chrono::seconds kShutdownTimeout{5};

  // Callbacks that run on the socket thread, and never after close() has returned. They may use the
  // Network, but must not call close().
  struct Handlers {
    // `peer` has sent a message by broadcast() or publish().
    std::function<void(int peer, std::string_view message)> on_message;
    // A new data connection is ready for take().
    std::function<void()> on_incoming;
  };

  // How a peer's control socket has ended.
  struct Ending {
    std::optional<std::string> goodbye;  // What it passed to close(). Empty if it just exited.
    uint64_t last_heard;                 // Without a goodbye, the value of last_heard_from().
  };

  // Starts listening on the `chosen` interfaces.
  Network(const Credentials& credentials, const std::vector<Interface>& chosen, Log log);

  // The write_listing() of the interfaces on which this rank listens. Not valid after close().
  [[nodiscard]] std::string listing() const;
  // Must precede take() and add_subscriber(), and may be called only once.
  void set_directory(std::shared_ptr<const Directory> directory);
  [[nodiscard]] const Directory& directory() const { return *directory_; }
  // Starts making and accepting connections. The socket thread keeps this object alive until
  // close().
  void open(Handlers handlers);
  // Call this when the group has started. From then on, a network that fails only delays a
  // connection.
  void become_patient();
  // Sends `goodbye` over every control socket, and closes all sockets that were not taken. Waits
  // for a running handler. Later calls do nothing. Forwarding goes on until no rank uses it.
  void close(const std::string& goodbye = "");
  // Waits while other ranks' connections pass through this one, since they would end with this
  // process. Gives up at the deadline, on Ctrl-C, or when they have been silent for half a minute.
  void wait_while_forwarding(Clock::time_point deadline) const;

  // Starts to make the data connection `id`, and a control socket to its peer, unless that has been
  // asked for. If only a further path fails, that is no loss of the peer.
  void request(const ConnectionId& id);
  // Calls request(), and returns the connection, once; empty while it is not established.
  std::optional<Socket> take(const ConnectionId& id);
  // Notes that `socket`, a data connection to `peer`, has broken, before its next generation is
  // taken.
  void record_break(int peer, const Socket& socket, const std::string& reason);
  // See Outages::begin_for_rdma().
  void record_rdma_outage(const ConnectionId& id, RdmaOutage outage);
  void end_rdma_outage(const ConnectionId& id);
  // See Outages::own_fault().
  [[nodiscard]] std::string own_fault() const;
  // The generation of a socket for `id` that waits to be taken, if that is later than `id`'s.
  [[nodiscard]] std::optional<uint32_t> later_generation_of(const ConnectionId& id) const;
  // Changes whenever a later_generation_of() may have appeared. Takes no lock.
  [[nodiscard]] uint64_t replacements() const {
    return replacements_.load(std::memory_order_relaxed);
  }
  // How often the network to a peer has broken and come back. reset_outages() starts the count
  // anew.
  [[nodiscard]] uint64_t outages() const;
  void reset_outages();
  // When a slow link last moved part of a message, which shows that a stalled call will go on.
  // Takes no lock.
  [[nodiscard]] Clock::time_point last_slow_progress() const { return last_slow_progress_; }
  void record_slow_progress(Clock::time_point now) { last_slow_progress_ = now; }
  // Whether other ranks forward a connection that take() has returned.
  [[nodiscard]] bool is_forwarded(const ConnectionId& id) const;
  // Whether RDMA has been found to work only between ports of the same rail.
  [[nodiscard]] bool are_rails_apart() const { return are_rails_apart_; }
  void record_rails_apart() { are_rails_apart_ = true; }
  // Whether any main path for Topic::kCpuLinks waits to be taken. Takes no lock.
  [[nodiscard]] bool has_incoming() const { return has_incoming_; }
  // The peer of each main path for Topic::kCpuLinks that waits to be taken.
  [[nodiscard]] std::vector<int> incoming_peers() const;

  // Sends a control message to every peer that has a control socket, or gets one later.
  void broadcast(std::string_view message);
  // Opens a control socket to `peer`, which from then on receives what publish() sends. Not valid
  // after close().
  void add_subscriber(int peer);
  // Sends the subscribers a control message that supersedes the last published one. A subscriber
  // that falls behind, or connects later, gets only the latest.
  void publish(std::string_view message);

  // The word in which data connections store the Signature::identity of the latest message from
  // `peer`; zero if there was none. The reference is valid for as long as this object.
  std::atomic<uint64_t>& last_heard_from(int peer);
  // How `peer` has ended. Empty unless it has sent its goodbye or is known to have exited.
  [[nodiscard]] std::optional<Ending> ending_of(int peer) const;

  // Records that a connection which take() returned has ended for good, for loss_of().
  void record_lost_connection(int peer, const std::string& reason);
  // How `peer` was lost, such as "exited". Empty if there is no sign of a loss, and until the
  // peer's last data has had time to arrive.
  [[nodiscard]] std::string loss_of(int peer) const;
  // How a pending attempt to reach `peer` has fared, for error messages. Empty if there is none.
  [[nodiscard]] std::string describe_attempts(int peer) const;

  [[nodiscard]] int fd() const override { return epoll_.fd(); }
  bool serve() override;

 private:
  // Signs that a peer is gone, weakest first. A stronger one replaces a weaker.
  enum class Evidence : uint8_t { kLostConnection, kUnreachable, kExit, kGoodbye };

  struct Control {
    ControlSocket socket;
    uint32_t generation;
    bool is_forwarded;
  };
  struct Untaken {
    ConnectionId id;
    Socket socket;
  };

  // What one turn has read from the control sockets.
  struct Received {
    std::vector<std::pair<int, std::string>> messages;  // With their senders.
    std::map<int, std::string> goodbyes;
    std::vector<std::tuple<int, Evidence, std::string>> losses;  // Arguments for record_loss().
  };
  struct PeerLoss {
    Evidence evidence;
    std::string text;
    Clock::time_point counts_from;  // When loss_of() starts to report it.
  };

  void connect(const ConnectionId& id);
  void deliver_published();
  void admit(ConnectionManager::Result result);
  void admit_control(ConnectionManager::Result result);
  void record_failure(const ConnectionManager::Result& result);
  // Reads all messages that have arrived from `peer`. Returns whether the socket has ended.
  bool read_control_socket(int peer, Control& control, Received& received);
  [[nodiscard]] bool has_ended(int peer) const;
  void forward(ConnectionManager::Result request);
  void stop_listening_if_unused();
  void record_loss(int peer, Evidence evidence, std::string text);
  void update_has_incoming();

  std::mutex handling_;  // Held while handlers run, which may call back. Taken before mutex_.
  Handlers handlers_;

  mutable std::mutex mutex_;
  Epoll epoll_;
  std::unique_ptr<ConnectionManager> manager_;  // Null once closed, unless it still forwards.
  bool is_closed_ = false;
  std::shared_ptr<const Directory> directory_;
  std::shared_ptr<Forwarder> forwarder_;  // Null until a rank asks for it.
  std::set<ConnectionId::Key> forwarded_;
  Log log_;
  Outages outages_;
  // The first generation for which request() has not been called.
  std::map<ConnectionId::Key, uint32_t> first_unasked_;
  std::map<ConnectionId::Key, Untaken> untaken_;  // Data connections that wait for take().
  std::atomic<uint64_t> replacements_ = 0;
  std::atomic<Clock::time_point> last_slow_progress_;
  std::atomic<bool> has_incoming_ = false;
  std::atomic<bool> are_rails_apart_ = false;
  std::map<int, Control> controls_;
  std::map<int, PeerLoss> losses_;
  std::map<int, std::string> goodbyes_;
  std::map<int, std::atomic<uint64_t>> last_heard_;
  std::map<int, bool> subscribers_;  // By rank: whether `published_` has yet to be sent to it.
  std::string published_;
  std::vector<std::string> broadcasts_;  // Kept for control sockets that connect later.
};

}  // namespace mycoll
