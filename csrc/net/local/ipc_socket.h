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

struct Letter {
  static constexpr size_t kMaxText = 512;  // Longer text is cut.
  static constexpr size_t kMaxFds = 2;

  int sender = 0;
  bool ok = true;
  std::string text;
  std::vector<Fd> fds;
};

struct MailboxAddress {
  uint64_t name = 0;    // Visible to anyone on the host.
  uint64_t secret = 0;  // Known only through the store. Letters without it are dropped.
};

// Carries set-up messages and file descriptors between the ranks of one host, in order. It is a
// datagram socket in the abstract namespace, so sending needs no answer and no file is left behind.
//
// Apart from the static functions, one thread at a time may use it.
class Mailbox {
 public:
  Mailbox(int rank, int ranks);

  [[nodiscard]] const MailboxAddress& address() const { return address_; }

  // Whether a mailbox is certainly on this host.
  static bool is_within_reach(const MailboxAddress& address);
  // Whether a mailbox of this host still exists.
  static bool is_open(const MailboxAddress& address);

  enum class Delivery : uint8_t { kDelivered, kTryAgain, kClosed };
  // Only `letter.ok` and `letter.text` are sent from the letter; descriptors come from `fds`.
  Delivery send(const MailboxAddress& to, Topic topic, const Letter& letter,
                const std::vector<int>& fds);

  // Waits for at most `limit`, and may return early with nothing.
  std::optional<Letter> receive(Topic topic, Duration limit);

 private:
  void collect(Duration limit);
  bool collect_one();

  int rank_;
  int ranks_;
  MailboxAddress address_;
  PrivateFd socket_;
  std::array<std::deque<Letter>, kTopicCount> arrived_;
};

}  // namespace mycoll
