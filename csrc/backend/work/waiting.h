// What the wait() of every kind of Work has in common.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "base/clock.h"
#include "base/error.h"

namespace mycoll::backend {

inline constexpr const char* kNoDurationYet = "mycoll: work has no duration until it is complete";

// The bound on one extension of a timeout, so that many together cannot overflow.
inline constexpr Duration kLongestExtension = std::chrono::days(30);

// Converts a timeout to a Duration, capped at 100 years: timedelta.max does not fit into
// nanoseconds.
template <class Rep, class Period>
Duration to_duration(std::chrono::duration<Rep, Period> timeout) {
  constexpr std::chrono::years kForever(100);
  return timeout < kForever ? std::chrono::duration_cast<Duration>(timeout) : kForever;
}

// The deadline for Work::wait(timeout), in which zero or less means never.
inline Clock::time_point deadline_for(std::chrono::milliseconds timeout) {
  return timeout <= kNoTimeout ? Clock::time_point::max() : deadline_after(to_duration(timeout));
}

[[noreturn]] inline void throw_wait_timed_out(const c10d::Work& work,
                                              std::chrono::milliseconds timeout) {
  C10_THROW_ERROR(DistBackendError,
                  concat("mycoll: timed out after ", timeout.count(), " ms of waiting for ",
                         c10d::opTypeToString(work.retrieveOpType()), ", which is still running"));
}

}  // namespace mycoll::backend
