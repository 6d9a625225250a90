#pragma once

#include <sched.h>

#include <algorithm>

#include "base/clock.h"
#include "os/doorbell.h"

namespace mycoll {

// How often a sleeping thread wakes to look for timeouts and dead peers.
inline constexpr Duration kCheckInterval = std::chrono::milliseconds(50);

// What to do after a fruitless poll: spin while the answer may be a cache miss away, then yield,
// because the peer may need this very core, then sleep.
class Backoff {
 public:
  void reset() { polls_ = 0; }

  // The network rings no doorbell, so one who `must_poll` naps for a fraction of the wait so far.
  template <class Poll>
  void pause(Doorbell& doorbell, const Poll& poll, bool must_poll,
             Duration limit = kCheckInterval) {
    if (++polls_ < kSpins) return relax();
    const Clock::time_point now = Clock::now();
    if (polls_ == kSpins) since_ = now;
    if (now - since_ < kYieldTime) {
      sched_yield();
    } else {
      if (must_poll) limit = std::min({limit, (now - since_) / kWaitPerNap, kLongestNap});
      const auto has_work = [&] {
        const bool moved = poll();
        if (moved) reset();
        return moved;
      };
      doorbell.sleep_unless(has_work, std::clamp(limit, Duration::zero(), kCheckInterval));
    }
  }

 private:
  static constexpr uint64_t kSpins = 16;
  static constexpr Duration kYieldTime = std::chrono::microseconds(500);
  static constexpr int kWaitPerNap = 32;
  static constexpr Duration kLongestNap =
      std::chrono::milliseconds(1);  // Naps add up along a chain.

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  uint64_t polls_ = 0;
  Clock::time_point since_;
};

}  // namespace mycoll
