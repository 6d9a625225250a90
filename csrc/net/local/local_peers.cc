#include "net/local/local_peers.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace mycoll {

void LocalPeers::send(int peer, Topic topic, const IpcMessage& message, const std::vector<int>& fds,
                      const WaitPolicy& wait_policy) {
  const Clock::time_point deadline = deadline_after(wait_policy.timeout);
  while (true) {
    const IpcSocket::Delivery delivery = socket_.send(addresses_[peer], topic, message, fds);
    if (delivery == IpcSocket::Delivery::kDelivered) return;
    wait_policy.on_wait(peer);
    if (delivery == IpcSocket::Delivery::kClosed) throw_gone(peer, wait_policy);
    if (Clock::now() > deadline) throw_late({peer}, wait_policy);
  }
}

IpcMessage LocalPeers::receive(Topic topic, const std::vector<int>& awaited,
                               const WaitPolicy& wait_policy) {
  constexpr std::chrono::milliseconds kCheckInterval(50);
  const Clock::time_point deadline = deadline_after(wait_policy.timeout);
  auto gone = awaited.end();
  while (true) {
    if (auto message = socket_.receive(topic, kCheckInterval)) return std::move(*message);
    wait_policy.on_wait(awaited.front());
    // A peer's end counts only after one more receive: it may have sent just before it ended.
    if (gone != awaited.end()) throw_gone(*gone, wait_policy);
    gone = std::ranges::find_if_not(awaited, [&](int peer) { return is_alive(peer); });
    if (Clock::now() > deadline) throw_late(awaited, wait_policy);
  }
}

void LocalPeers::throw_gone(int peer, const WaitPolicy& wait_policy) const {
  wait_policy.give_up(ErrorKind::kPeerGone, peer);
  throw Fault(concat(group_.members.name(peer), " exited while ",
                     group_.members.name(group_.members.rank), " was connecting to it. It was pid ",
                     group_.processes[peer].pid, " on ", group_.processes[peer].host));
}

void LocalPeers::throw_late(const std::vector<int>& peers, const WaitPolicy& wait_policy) const {
  wait_policy.give_up(ErrorKind::kTimeout, peers.front());
  throw Fault(concat(group_.members.name(group_.members.rank), " reached the timeout of ",
                     in_seconds(wait_policy.timeout), " s waiting for ",
                     group_.members.names(peers), " to connect"));
}

}  // namespace mycoll
