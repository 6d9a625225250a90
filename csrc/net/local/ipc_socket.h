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

struct IpcMessage {
  static constexpr size_t kMaxText = 512;  // Longer text is cut.
  static constexpr size_t kMaxFds = 2;

  int sender = 0;
  bool ok = true;
  std::string text;
  std::vector<Fd> fds;
};

struct IpcAddress {
  uint64_t name = 0;    // Visible to anyone on the host.
  uint64_t secret = 0;  // Known only through the store. Letters without it are dropped.
};

// Carries set-up messages and file descriptors between the ranks of one host, in order. It is a
// datagram socket in the abstract namespace, so sending needs no answer and no file is left behind.
//
// Apart from the static functions, one thread at a time may use it.
class IpcSocket {
 public:
  IpcSocket(int rank, int ranks);

  [[nodiscard]] const IpcAddress& address() const { return address_; }

  // Whether a mailbox is certainly on this host.
  static bool is_within_reach(const IpcAddress& address);
  // Whether a mailbox of this host still exists.
  static bool is_open(const IpcAddress& address);

  enum class Delivery : uint8_t { kDelivered, kTryAgain, kClosed };
  // Only `letter.ok` and `letter.text` are sent from the letter; descriptors come from `fds`.
  Delivery send(const IpcAddress& to, Topic topic, const IpcMessage& message,
                const std::vector<int>& fds);

  // Waits for at most `limit`, and may return early with nothing.
  std::optional<IpcMessage> receive(Topic topic, Duration limit);

 private:
  void collect(Duration limit);
  bool collect_one();

  int rank_;
  int ranks_;
  IpcAddress address_;
  PrivateFd socket_;
  std::array<std::deque<IpcMessage>, kTopicCount> arrived_;
};

}  // namespace mycoll
