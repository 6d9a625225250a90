#pragma once

#include "engine/cpu/lane.h"
#include "engine/progress/backoff.h"

namespace mycoll {

// A helper thread's loop for work on `lane`'s group. Returns false if the group has failed.
template <class IsDone, class Advance>
bool work_until(const CpuLane& lane, const IsDone& is_done, const Advance& advance) {
  Doorbell& doorbell = ProgressThread::instance().doorbell();
  bool has_failed = false;
  // Nothing may be thrown at a doorbell's sleeper.
  const auto try_advance = [&] {
    try {
      lane.health.throw_if_failed();
      return advance();
    } catch (const std::exception& error) {
      lane.health.report_fault(error.what());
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
