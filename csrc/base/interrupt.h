// Ctrl-C, as the engine's waits see it. Whoever owns the signal's handler passes it on.
#pragma once

#include "base/clock.h"

namespace mycoll {

// A wait that is about to end by itself gets this long, in case the program wants to go on.
inline constexpr std::chrono::milliseconds kGraceAfterInterrupt(250);

// Safe in a signal handler.
void record_interrupt();
// The distant past if there has been none.
Clock::time_point last_interrupt();

// Tells whether an interrupt has come since it was made.
class InterruptWatch {
 public:
  [[nodiscard]] bool is_due() const {
    const Clock::time_point last = last_interrupt();
    return last != before_ && Clock::now() > last + kGraceAfterInterrupt;
  }

 private:
  Clock::time_point before_ = last_interrupt();
};

}  // namespace mycoll
