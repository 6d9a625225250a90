// Turns a job into the zero-copy kernel's argument, without any CUDA call.
#pragma once

#include <optional>
#include <span>

#include "engine/cuda/launch_builder.h"

namespace mycoll {

// The buffer that peers would read or write in a zero-copy call. Empty if the call cannot be one.
std::optional<Span> zero_copy_buffer_of(const Call& call, const Job& job, int ranks);

// Fills in `launch`, and returns its grid. The caller has set its header, its segments, and all of
// its offer but the signature. `peers` are by rank.
LaunchConfig build_zero_copy(ZeroCopyLaunch& launch, const Call& call, const Job& job, int rank,
                             std::span<const Peer> peers, const GridLimits& limits);

}  // namespace mycoll
