#pragma once

#include <sched.h>

#include <algorithm>

#include "base/clock.h"
#include "os/doorbell.h"

namespace mycoll {

// How often a sleeping thread wakes to check for timeouts and dead peers.
inline constexpr Duration kCheckInterval = std::chrono::milliseconds(50);

// What to do after a fruitless poll: spin while the answer may be a cache miss away, then yield,
// because the peer may need this very core, then sleep.
class Backoff {
 public:
  // To be called after progress: the next pause() starts with spinning again.
  void reset() { polls_ = 0; }

  // Waits a little before the caller's next poll. Once it is time to sleep, sleeps on `doorbell`
  // for at most `limit`, unless `poll()` reports progress first. Data from the network rings no
  // doorbell, so a caller that awaits it sets `must_poll`, and sleeps for only a fraction of its
  // wait so far.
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
  // Kept short because each rank along a ring or chain adds its own sleep to the latency.
  static constexpr Duration kLongestNap = std::chrono::milliseconds(1);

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
