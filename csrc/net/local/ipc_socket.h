#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "net/topic.h"
#include "os/private_fd.h"

namespace mycoll {

// A set-up message between two ranks of one host.
struct IpcMessage {
  static constexpr size_t kMaxText = 512;  // Longer text is cut.
  static constexpr size_t kMaxFds = 1;

  int sender = 0;  // The sender's rank. Set on receipt.
  bool ok = true;  // False if `text` describes a failure.
  std::string text;
  std::vector<Fd> fds;  // Set on receipt.
};

// What a rank must know to send to an IpcSocket.
struct IpcAddress {
  uint64_t name = 0;    // Visible to anyone on the host.
  uint64_t secret = 0;  // Known only through the store. Messages without it are dropped.
};

// Carries set-up messages and file descriptors between the ranks of one host, in order. It is a
// Unix datagram socket in the abstract namespace, so sending needs no connection and no file is
// left behind.
//
// Apart from the static functions, one thread at a time may use it.
class IpcSocket {
 public:
  IpcSocket(int rank, int ranks);

  [[nodiscard]] const IpcAddress& address() const { return address_; }

  // Whether the socket at `address` can be reached, which proves that it is on this host.
  static bool is_within_reach(const IpcAddress& address);
  // Whether the socket at `address`, known to be on this host, still exists. True if in doubt.
  static bool is_open(const IpcAddress& address);

  // The result of send(): kTryAgain if the receiver's queue is full, kClosed if its socket is gone.
  enum class Delivery : uint8_t { kDelivered, kTryAgain, kClosed };
  // Sends `message.ok`, `message.text` and the descriptors in `fds`, of which there may be
  // IpcMessage::kMaxFds. Waits for about a millisecond before it returns kTryAgain.
  Delivery send(const IpcAddress& to, Topic topic, const IpcMessage& message,
                const std::vector<int>& fds);

  // Returns the next message for `topic` without waiting, and keeps those for other topics for
  // later.
  std::optional<IpcMessage> receive(Topic topic);
  // Sleeps until a message comes that no receive() has seen, or for `limit`. Any thread may call
  // it.
  void await_message(Duration limit) const;

 private:
  // Moves the datagrams that are waiting in the socket to `arrived_`.
  void collect();
  bool collect_one();

  int rank_;
  int ranks_;
  IpcAddress address_;
  PrivateFd socket_;
  std::array<std::deque<IpcMessage>, kTopicCount> arrived_;
};

}  // namespace mycoll
