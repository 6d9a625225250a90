#pragma once

#include <optional>

#include "engine/backoff.h"
#include "engine/health.h"

namespace mycoll {

// Decides when a CPU operation has waited for a peer long enough.
class StallWatch {
 public:
  void moved() { stall_.reset(); }
  void restart_timeout() {
    if (stall_) stall_->since = Clock::now();
  }

  // To be called after each fruitless try. Aborts the group and throws when it is time.
  void stalled(Health& health, int peer, const Signature& signature);

 private:
  struct Stall {
    Clock::time_point since;
    Clock::time_point next_check;
    bool peer_is_gone = false;
  };

  std::optional<Stall> stall_;
};

}  // namespace mycoll
