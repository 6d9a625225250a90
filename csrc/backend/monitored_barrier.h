#pragma once

#include "engine/communicator.h"

namespace mycoll::backend {

// Rank 0 waits at most `timeout` for word from each rank, then releases them. If it gives up, it
// aborts the group with a Fault that names the first missing rank, or all of them.
void monitored_barrier(Communicator& communicator, Duration timeout, bool names_all_missing);

}  // namespace mycoll::backend
