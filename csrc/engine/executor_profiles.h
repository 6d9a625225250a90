// Each executor's ExecutorCaps. Nothing here needs a GPU, so that plans can be explained on any
// machine.
#pragma once

#include "base/hosts.h"
#include "base/layout/link_layout.h"
#include "base/settings.h"
#include "engine/link_layouts.h"
#include "sched/executor_caps.h"

namespace mycoll {

ExecutorCaps cpu_caps(const Settings& settings, const Hosts& hosts);

// Throws a UsageError if the group has more ranks than a CUDA kernel can address.
void check_cuda_limits(const Settings& settings, const Hosts& hosts);

// The caps of the fused executor, with links of this layout.
ExecutorCaps cuda_caps(const Settings& settings, const Hosts& hosts, const LinkLayout& layout);
// As cuda_caps(), for collectives, whose choices can also depend on what joins the GPUs.
ExecutorCaps cuda_caps(const Settings& settings, const GroupTopology& topology,
                       const LinkLayout& layout);

// The slot size of the stream-ordered executor. `blocks` is the share of MYCOLL_MAX_CTAS that the
// group gets, and scales its staging memory.
uint32_t stream_slot_bytes(const Settings& settings, const Hosts& hosts, uint32_t blocks);
// The caps of the stream-ordered executor. `is_time_sliced` says that ranks share a GPU without
// MPS, so that every stage waits for context switches.
ExecutorCaps stream_caps(const Settings& settings, const Hosts& hosts, uint32_t slot_bytes,
                         bool is_time_sliced);

// The caps of the CPU executor or of the fused one for `collective`, in a group that gets all the
// blocks it asks for.
ExecutorCaps nominal_caps(const Settings& settings, const GroupTopology& topology, bool on_cuda,
                          Collective collective);

}  // namespace mycoll
