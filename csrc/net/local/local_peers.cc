#include "net/local/local_peers.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "os/thread.h"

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

std::optional<IpcMessage> LocalPeers::receive(Topic topic,
                                              const std::function<std::vector<int>()>& awaited,
                                              const WaitPolicy& wait_policy) {
  constexpr std::chrono::milliseconds kCheckInterval(50);
  const Clock::time_point deadline = deadline_after(wait_policy.timeout);
  std::optional<int> gone;
  for (bool has_slept = false;; has_slept = true) {
    const std::vector<int> peers = awaited();
    if (peers.empty()) return std::nullopt;
    if (std::optional<IpcMessage> message = try_receive(topic)) return message;
    if (has_slept) {
      wait_policy.on_wait(peers.front());
      // A peer's end counts only after one more receive: it may have sent just before it ended.
      if (gone && std::ranges::count(peers, *gone) != 0) throw_gone(*gone, wait_policy);
      const auto ended = std::ranges::find_if_not(peers, [&](int peer) { return is_alive(peer); });
      if (ended != peers.end()) gone = *ended;
      if (Clock::now() > deadline) throw_late(peers, wait_policy);
    }
    const Unlocked unlocked(wait_policy.held);
    socket_.await_message(kCheckInterval);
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
