#include "engine/cpu/stall_watch.h"

namespace mycoll {
namespace {

// A shorter wait is the link's own latency.
constexpr std::chrono::microseconds kShortestCounted(20);

}  // namespace

void StallWatch::stalled(Health& health, int peer, const Subject& subject, bool is_awaited) {
  const Clock::time_point now = Clock::now();
  if (!stall_) stall_ = Timing{now, now + kCheckInterval, std::nullopt};
  if (!is_awaited) stall_->since = now;
  // Acted on one try late: the peer may have delivered just before it left.
  if (stall_->gone_peer == peer) health.fail({Trouble::kPeerGone, peer, subject.summary, {}});
  if (now < stall_->next_check) return;

  stall_->next_check = now + kCheckInterval;
  if (health.is_gone(peer)) stall_->gone_peer = peer;
  if (!is_awaited) return;
  health.sentry().waits().show(subject, peer);
  health.sentry().waits().add(stall_->since, now);
  if (now - stall_->since > health.timeout()) {
    health.fail({Trouble::kTimeout, peer, subject.summary, {}});
  }
}

void StallWatch::end_stall(Health& health) {
  const Clock::time_point now = Clock::now();
  if (stall_ && now - stall_->since >= kShortestCounted) {
    health.sentry().waits().add(stall_->since, now);
  }
  stall_.reset();
}

}  // namespace mycoll
