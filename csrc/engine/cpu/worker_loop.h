#pragma once

#include "engine/cpu/lane.h"
#include "engine/progress/backoff.h"

namespace mycoll {

// A helper thread's loop: calls `advance`, backing off while it makes no progress, until `is_done`.
// Returns false if `lane`'s group has failed. An exception from `advance` fails the group.
template <class IsDone, class Advance>
bool work_until(const CpuLane& lane, const IsDone& is_done, const Advance& advance) {
  Doorbell& doorbell = ProgressThread::instance().doorbell();
  bool has_failed = false;
  // Catches exceptions, because this also runs inside Doorbell::sleep_unless(), which is not
  // exception-safe.
  const auto try_advance = [&] {
    try {
      lane.health.throw_if_failed();
      return advance();
    } catch (const std::exception& error) {
      lane.health.report_fault(error);
      return has_failed = true;
    }
  };
  Backoff backoff;
  while (!has_failed && !is_done()) {
    if (try_advance()) {
      backoff.reset();
    } else {
      backoff.pause(doorbell, try_advance, lane.links.crosses_network());
    }
  }
  return !has_failed;
}

}  // namespace mycoll
