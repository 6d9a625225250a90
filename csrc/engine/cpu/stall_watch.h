#pragma once

#include <optional>

#include "engine/progress/backoff.h"
#include "watch/health.h"

namespace mycoll {

// Decides when a CPU operation has waited for a peer long enough.
class StallWatch {
 public:
  void moved(Health& health) {
    if (stall_) end_stall(health);
  }

  // To be called after each fruitless try. Aborts the group and throws when it is time.
  // For as long as nobody waits for the operation, it is not late.
  void stalled(Health& health, int peer, const AwaitedCall& awaited, bool is_awaited = true);

 private:
  struct Timing {
    Clock::time_point since;
    Clock::time_point next_check;
    std::optional<int> gone_peer;
  };

  void end_stall(Health& health);

  std::optional<Timing> stall_;
};

}  // namespace mycoll
