#pragma once

#include "backend/dispatcher.h"

namespace mycoll::backend {

// all_reduce of a sparse COO tensor: the ranks gather how many entries each has, then the entries,
// and each adds them up. For a CUDA tensor this blocks the host, which has to learn those counts.
WorkPtr all_reduce_sparse(Dispatcher& dispatcher, const CallInfo& info, const at::Tensor& tensor,
                          const c10d::ReduceOp& op);

}  // namespace mycoll::backend
