#include "net/neighbours.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "net/rendezvous.h"

namespace mycoll {

Neighbours::Neighbours(Store& store, Roster roster, const std::string& settings, Duration timeout)
    : roster_(std::move(roster)),
      mailbox_(roster_.rank, roster_.ranks),
      addresses_(exchange_cards(store, roster_, mailbox_.address(), settings, timeout)) {}

void Neighbours::send(int peer, Topic topic, const Letter& letter, const std::vector<int>& fds,
                      const Patience& patience) {
  const Clock::time_point deadline = deadline_after(patience.timeout);
  while (true) {
    const Mailbox::Delivery delivery = mailbox_.send(addresses_[peer], topic, letter, fds);
    if (delivery == Mailbox::Delivery::kDelivered) return;
    patience.throw_if_aborted();
    if (delivery == Mailbox::Delivery::kClosed) throw_gone(peer);
    if (Clock::now() > deadline) throw_late({peer}, patience);
  }
}

Letter Neighbours::receive(Topic topic, const std::vector<int>& awaited, const Patience& patience) {
  constexpr std::chrono::milliseconds kCheckInterval(50);
  const Clock::time_point deadline = deadline_after(patience.timeout);
  auto gone = awaited.end();
  while (true) {
    if (auto letter = mailbox_.receive(topic, kCheckInterval)) return std::move(*letter);
    patience.throw_if_aborted();
    // Acted on one round late: the peer may have written just before it left.
    if (gone != awaited.end()) throw_gone(*gone);
    gone = std::ranges::find_if_not(awaited, [&](int peer) { return is_alive(peer); });
    if (Clock::now() > deadline) throw_late(awaited, patience);
  }
}

void Neighbours::throw_gone(int peer) const {
  throw Fault(concat(roster_.name(peer), " exited while ", roster_.name(roster_.rank),
                     " was connecting to it"));
}

void Neighbours::throw_late(const std::vector<int>& peers, const Patience& patience) const {
  throw Fault(concat(roster_.name(roster_.rank), " reached the timeout of ",
                     in_seconds(patience.timeout), " s waiting for ", roster_.names(peers),
                     " to connect"));
}

}  // namespace mycoll
