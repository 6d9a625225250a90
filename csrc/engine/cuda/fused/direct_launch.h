// Turns jobs into the arguments of the kernels that do not interpret, without any CUDA call.
#pragma once

#include <optional>
#include <span>

#include "engine/cuda/launch_builder.h"

namespace mycoll {

// Empty unless a specialised kernel can run the job on this rank's buffers.
std::optional<DirectShape> direct_shape_of(Collective collective, const Job& job, int ranks);

// Fills in `launch`, whose header needs no more than what does not depend on the job.
LaunchConfig build_direct(DirectLaunch& launch, const Job& job, int rank,
                          std::span<const Peer> peers, const GridLimits& limits);

// The buffer that peers would read or write in a zero-copy call. Empty if the call cannot be one.
std::optional<Span> zero_copy_buffer_of(const Call& call, const Job& job, int ranks,
                                        const GridLimits& limits);

// Likewise, given the header, the segments and all of the offer but its signature.
LaunchConfig build_zero_copy(ZeroCopyLaunch& launch, const Call& call, const Job& job, int rank,
                             std::span<const Peer> peers, const GridLimits& limits);

}  // namespace mycoll
