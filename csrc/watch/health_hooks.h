#pragma once

#include <functional>
#include <string>

#include "watch/report.h"

namespace mycoll {

// Callbacks from Health to the adapter. They are optional, run on the watchdog's thread, and must
// not block.
struct HealthHooks {
  // Called once when the group has failed or been aborted.
  std::function<void(const Report& report)> on_failure;
  // Called when a kernel has given up, unless this rank aborted, left or was interrupted. The host
  // has run ahead, so later kernels are about to use a wrong result. Returns whether to end the
  // process first.
  std::function<bool(const std::string& report)> on_cuda_fault;
  // Instead of that: keeps a kernel that has given up running, and so its stream blocked, until
  // this rank aborts or leaves the group.
  bool holds_failed_kernels = false;
  // Called when the rank goes from having no Stall to having one.
  std::function<void()> on_stall;
};

}  // namespace mycoll
