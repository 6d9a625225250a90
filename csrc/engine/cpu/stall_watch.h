#pragma once

#include <optional>

#include "engine/progress/backoff.h"
#include "watch/health.h"

namespace mycoll {

// Times a CPU operation's wait for a peer. It reports the stall to the fault detector, and fails
// the group on a timeout or if the peer is gone.
class StallWatch {
 public:
  // To be called when the operation makes progress. Ends the current stall, if there is one.
  void moved(Health& health) {
    if (stall_) end_stall(health);
  }

  // To be called after each attempt that made no progress. Fails the group and throws a Fault if
  // `peer` is gone or the call's timeout has passed. Time during which `is_awaited` is false, as
  // for a message that no thread waits for, does not count towards the timeout. Nor does time for
  // which the process was suspended, or before a slow link last moved.
  void stalled(Health& health, int peer, const AwaitedCall& awaited, bool is_awaited = true);

 private:
  struct Timing {
    Clock::time_point since;
    Clock::time_point counts_from;  // For the timeout.
    Clock::time_point next_check;
    std::optional<int> gone_peer;
  };

  void end_stall(Health& health);

  std::optional<Timing> stall_;
};

}  // namespace mycoll
