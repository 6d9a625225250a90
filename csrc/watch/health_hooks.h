#pragma once

#include <functional>
#include <string>

namespace mycoll {

// Both run on the watchdog's thread, and must not block.
struct HealthHooks {
  // A kernel has given up, and not because this rank wanted that. The host has run ahead, so later
  // kernels are about to use a wrong result. Returns whether to end the process first.
  std::function<bool(const std::string& report)> on_cuda_fault;
  // The rank has begun to wait for long.
  std::function<void()> on_stall;
};

}  // namespace mycoll
