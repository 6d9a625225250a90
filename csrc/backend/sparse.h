#pragma once

#include "backend/dispatcher.h"

namespace mycoll::backend {

// all_reduce of a sparse COO tensor: every rank gathers all ranks' entries and adds them up. It
// blocks the host, which has to learn how many there are, so the Work is already complete.
WorkPtr all_reduce_sparse(Dispatcher& dispatcher, const at::Tensor& tensor,
                          const c10d::ReduceOp& op);

}  // namespace mycoll::backend
