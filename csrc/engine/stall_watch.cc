#include "engine/stall_watch.h"

namespace mycoll {

void StallWatch::stalled(Health& health, int peer, const Signature& signature) {
  const Clock::time_point now = Clock::now();
  if (!stall_) stall_ = Stall{now, now + kCheckInterval};
  // Acted on one try late: the peer may have delivered just before it left.
  if (stall_->peer_is_gone) health.fail({Trouble::kPeerGone, peer, signature, {}});
  if (now < stall_->next_check) return;

  stall_->next_check = now + kCheckInterval;
  if (now - stall_->since > health.timeout()) health.fail({Trouble::kTimeout, peer, signature, {}});
  stall_->peer_is_gone = health.is_gone(peer);
  const std::optional<CallIdentity> call = CallIdentity::unpack(signature.identity);
  if (call && !is_point_to_point(call->collective)) {
    health.compare_stalled_cpu_call(signature.identity);
  }
}

}  // namespace mycoll
