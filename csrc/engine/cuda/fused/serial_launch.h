// Turns a small call that spans hosts into the serial kernel's argument, without any CUDA call.
#pragma once

#include <optional>
#include <span>

#include "engine/cuda/launch_builder.h"

namespace mycoll {

// Fills in `launch`, and returns its grid. The job has chosen the serial kernel, and the caller has
// set `launch.header` for it. Empty unless its parts share one protocol, and the limits give every
// slice a worker with a warp for each run.
std::optional<LaunchConfig> build_serial(SerialLaunch& launch, const Job& job,
                                         std::span<const Peer> peers, const GridLimits& limits);

}  // namespace mycoll
