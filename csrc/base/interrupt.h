// Lets the engine's waits end on Ctrl-C. The engine installs no SIGINT handler: whoever owns the
// handler calls record_interrupt().
#pragma once

#include "base/clock.h"

namespace mycoll {

// How long a wait may go on after an interrupt. One that ends by itself within this time leaves the
// group usable, in case the program wants to go on.
inline constexpr std::chrono::milliseconds kGraceAfterInterrupt(250);

// Notes that SIGINT has just arrived. Safe in a signal handler.
void record_interrupt();
// When the latest interrupt arrived, or Clock::time_point::min() if there has been none.
Clock::time_point last_interrupt();

// Watches for interrupts that arrive after its construction.
class InterruptWatch {
 public:
  // Whether an interrupt has arrived, and kGraceAfterInterrupt has passed since the latest.
  [[nodiscard]] bool is_due() const {
    const Clock::time_point last = last_interrupt();
    return last != before_ && Clock::now() > last + kGraceAfterInterrupt;
  }

 private:
  Clock::time_point before_ = last_interrupt();
};

}  // namespace mycoll
