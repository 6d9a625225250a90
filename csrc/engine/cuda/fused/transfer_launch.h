// Turns small messages and broadcasts into the transfer kernel's argument, without any CUDA call.
#pragma once

#include <optional>
#include <span>

#include "engine/cuda/launch_builder.h"

namespace mycoll {

// Fills in `launch`, whose header needs no more than what does not depend on the jobs. Empty unless
// they only move parts between tensors and links, by LL, each link once, and in so few slices that
// all can have a worker.
std::optional<LaunchConfig> build_transfers(TransferLaunch& launch, std::span<const Job> jobs,
                                            std::span<const Peer> peers, const GridLimits& limits);

}  // namespace mycoll
