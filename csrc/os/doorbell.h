#pragma once

#include <atomic>
#include <cstdint>

#include "base/clock.h"

namespace mycoll {

// Lets threads sleep until another thread or process has work for them. It may lie in shared
// memory, where zeroes are a valid state. Ringing costs one load while nobody sleeps.
//
// The ringer must publish the work before ring(), and `has_work` must check for it, both with
// sequential consistency: then either the sleeper sees the work or the ringer sees the sleeper.
class alignas(64) Doorbell {
 public:
  void ring() {
    if (sleepers_.load() != 0) wake_all();
  }

  // Sleeps until ring() or for at most `limit`, unless `has_work()` is true. It may wake
  // spuriously.
  template <class HasWork>
  void sleep_unless(const HasWork& has_work, Duration limit) {
    ++sleepers_;
    const uint32_t rings = rings_.load();
    if (!has_work()) sleep(rings, limit);
    --sleepers_;
  }

 private:
  void wake_all();
  void sleep(uint32_t rings, Duration limit);

  std::atomic<uint32_t> rings_ = 0;
  std::atomic<uint32_t> sleepers_ = 0;
};

}  // namespace mycoll
