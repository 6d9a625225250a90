#pragma once

#include <chrono>

namespace mycoll {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

// The time `wait` from now. Saturates, so that a huge timeout means "never" instead of wrapping
// into the past.
inline Clock::time_point deadline_after(Duration wait) {
  const Clock::time_point now = Clock::now();
  return wait < Clock::time_point::max() - now ? now + wait : Clock::time_point::max();
}

inline double in_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace mycoll
