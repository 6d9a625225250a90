// What each executor offers the scheduler. It needs no GPU, so that plans can be explained
// anywhere.
#pragma once

#include "base/hosts.h"
#include "base/layout/link_layout.h"
#include "base/settings.h"
#include "sched/executor_caps.h"

namespace mycoll {

ExecutorCaps cpu_caps(const Settings& settings, const Hosts& hosts);

// Throws a UsageError if the group is too large for kernels.
void check_cuda_limits(const Settings& settings, const Hosts& hosts);

// The lanes for a kernel's collectives. Across hosts, where ranks cannot all ask each other how
// many blocks they have, `blocks` is ignored.
LinkLayout cuda_layout(const Settings& settings, const Hosts& hosts, uint32_t blocks);
ExecutorCaps cuda_caps(const Settings& settings, const Hosts& hosts, const LinkLayout& layout);

// For the stream-ordered executor. `blocks` is the rank's share of MYCOLL_MAX_CTAS.
uint32_t stream_slot_bytes(const Settings& settings, const Hosts& hosts, uint32_t blocks);
ExecutorCaps stream_caps(const Settings& settings, const Hosts& hosts, uint32_t slot_bytes,
                         bool is_time_sliced);

}  // namespace mycoll
