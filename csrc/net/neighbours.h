#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "net/mailbox.h"
#include "net/roster.h"
#include "net/store.h"

namespace mycoll {

// When to stop waiting for peers during set-up.
struct Patience {
  Duration timeout;
  std::function<void()> throw_if_aborted = [] {};
};

// The group's ranks, found through the store, and the letters between them. No wait here outlasts
// its patience or a peer's life; each throws a Fault that names the peer.
class Neighbours {
 public:
  Neighbours(Store& store, Roster roster, const std::string& settings, Duration timeout);

  [[nodiscard]] const Roster& roster() const { return roster_; }
  [[nodiscard]] bool is_alive(int peer) const { return Mailbox::is_open(addresses_[peer]); }

  void send(int peer, Topic topic, const Letter& letter, const std::vector<int>& fds,
            const Patience& patience);
  // The next letter from anyone. `awaited` are the peers that owe us one.
  Letter receive(Topic topic, const std::vector<int>& awaited, const Patience& patience);

 private:
  [[noreturn]] void throw_gone(int peer) const;
  [[noreturn]] void throw_late(const std::vector<int>& peers, const Patience& patience) const;

  Roster roster_;
  Mailbox mailbox_;
  std::vector<MailboxAddress> addresses_;
};

}  // namespace mycoll
