#pragma once

#include "engine/communicator.h"

namespace mycoll::backend {

// torch's monitored_barrier. Rank 0 waits at most `timeout` for a message from each rank, then
// releases them. If it gives up, it aborts the group and throws a Fault that names the first
// missing rank or, with `names_all_missing`, all of them.
void monitored_barrier(Communicator& communicator, Duration timeout, bool names_all_missing);

}  // namespace mycoll::backend
