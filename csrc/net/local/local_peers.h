#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "base/layout/status_page.h"
#include "net/group_info.h"
#include "net/local/ipc_socket.h"

namespace mycoll {

// How long to wait for a peer during set-up, and whom to tell about the wait.
struct WaitPolicy {
  Duration timeout;
  // Called regularly while `peer` keeps us waiting. It may throw to end the wait.
  std::function<void(int peer)> on_wait = [](int /*peer*/) {};
  // Called before the wait fails. It may throw a more informative error than the default one.
  std::function<void(ErrorKind kind, int peer)> give_up = [](ErrorKind /*kind*/, int /*peer*/) {};
  // If not null, a mutex that the caller holds. It is unlocked while the caller sleeps.
  std::mutex* held = nullptr;
};

// Exchanges set-up messages and file descriptors with the other ranks of this host, addressed by
// rank. Apart from is_alive(), one thread at a time may use it, not counting those that sleep with
// WaitPolicy::held unlocked.
class LocalPeers {
 public:
  // `group` must outlive this object.
  explicit LocalPeers(const GroupInfo& group)
      : group_(group), socket_(group.members.rank, group.members.ranks) {}

  [[nodiscard]] const IpcAddress& own_address() const { return socket_.address(); }
  // Takes every rank's own_address(), by rank. Must precede is_alive(), and sending or receiving.
  void set_addresses(std::vector<IpcAddress> addresses) { addresses_ = std::move(addresses); }

  // False once the peer's process has ended or has destroyed the group.
  [[nodiscard]] bool is_alive(int peer) const { return IpcSocket::is_open(addresses_[peer]); }

  // Sends a message with the descriptors `fds`, and waits for room in the peer's queue if need be.
  // Throws a Fault that names the peer if it ends or is late.
  void send(int peer, Topic topic, const IpcMessage& message, const std::vector<int>& fds,
            const WaitPolicy& wait_policy);
  // Waits for the next message from any rank, for as long as `awaited` lists some rank: the result
  // is empty once it lists none. Throws a Fault that names a listed rank if it ends or is late.
  // While WaitPolicy::held is unlocked, other threads may take messages, and change what is
  // awaited.
  std::optional<IpcMessage> receive(Topic topic, const std::function<std::vector<int>()>& awaited,
                                    const WaitPolicy& wait_policy);

  // Tries once to send. Returns false if the peer's queue is full or the peer has ended.
  bool try_send(int peer, Topic topic, const IpcMessage& message, const std::vector<int>& fds) {
    return socket_.send(addresses_[peer], topic, message, fds) == IpcSocket::Delivery::kDelivered;
  }
  // The next message for `topic` from any rank, without waiting. Empty if there is none.
  std::optional<IpcMessage> try_receive(Topic topic) { return socket_.receive(topic); }

 private:
  [[noreturn]] void throw_gone(int peer, const WaitPolicy& wait_policy) const;
  [[noreturn]] void throw_late(const std::vector<int>& peers, const WaitPolicy& wait_policy) const;

  const GroupInfo& group_;
  IpcSocket socket_;
  std::vector<IpcAddress> addresses_;  // By rank.
};

}  // namespace mycoll
