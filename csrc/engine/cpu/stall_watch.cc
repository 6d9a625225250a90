#include "engine/cpu/stall_watch.h"

#include <algorithm>

namespace mycoll {
namespace {

// Shorter stalls are the link's own latency, and do not count as time spent waiting for a peer.
constexpr std::chrono::microseconds kShortestCounted(20);

}  // namespace

void StallWatch::stalled(Health& health, int peer, const AwaitedCall& awaited, bool is_awaited) {
  const Clock::time_point now = Clock::now();
  if (!stall_) stall_ = Timing{now, now, now + kCheckInterval, std::nullopt};
  if (!is_awaited) stall_->since = stall_->counts_from = now;
  // A peer that was found gone fails the call only after one more attempt, because it may have
  // delivered its data just before it left.
  if (stall_->gone_peer == peer) health.fail({ErrorKind::kPeerGone, peer, awaited.summary, {}});
  if (now < stall_->next_check) return;

  if (now - stall_->next_check > kShortestSuspension)
    stall_->counts_from += now - stall_->next_check;
  stall_->next_check = now + kCheckInterval;
  if (health.is_gone(peer)) stall_->gone_peer = peer;
  if (!is_awaited) return;
  health.detector().waits().renew_stall(awaited, peer);
  health.detector().waits().add(stall_->since, now);
  const Duration own = awaited.timeout != nullptr ? awaited.timeout->load() : Duration::zero();
  const Duration timeout = own != Duration::zero() ? own : health.timeout();
  if (now - std::max(stall_->counts_from, health.last_slow_progress()) > timeout) {
    health.fail({ErrorKind::kTimeout, peer, awaited.summary, {}}, timeout);
  }
}

void StallWatch::end_stall(Health& health) {
  const Clock::time_point now = Clock::now();
  if (stall_ && now - stall_->since >= kShortestCounted) {
    health.detector().waits().add(stall_->since, now);
  }
  stall_.reset();
}

}  // namespace mycoll
