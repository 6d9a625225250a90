// Turns small messages and broadcasts into the transfer kernel's argument, without any CUDA call.
#pragma once

#include <optional>
#include <span>

#include "engine/cuda/launch_builder.h"

namespace mycoll {

// Fills in `launch`, and returns its grid. The caller has set the fields of `launch.header` that do
// not depend on the jobs. Empty unless every job has chosen the transfer kernel and they fit one
// launch together: each link is used once, and every slice has a worker.
std::optional<LaunchConfig> build_transfers(TransferLaunch& launch, std::span<const Job> jobs,
                                            std::span<const Peer> peers, const GridLimits& limits);

}  // namespace mycoll
