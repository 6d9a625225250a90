#pragma once

#include <span>

#include "engine/cuda/launch_builder.h"

namespace mycoll {

// Fills in the argument of the direct kernel that `job.kernel` names, and returns its grid. The
// caller has set the fields of `launch.header` that do not depend on the job. `peers` are by rank.
LaunchConfig build_direct(DirectLaunch& launch, const Job& job, int rank,
                          std::span<const Peer> peers, const GridLimits& limits);

}  // namespace mycoll
