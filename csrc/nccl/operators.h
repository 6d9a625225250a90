// NCCL's numbers for element types and reductions.
#pragma once

#include "nccl/comm.h"

namespace mycoll::nccl {

// Each throws a UsageError if the number stands for nothing.
Dtype dtype_of(int type);
Reduction reduction_of(int op, Dtype dtype, const Comm& comm);

}  // namespace mycoll::nccl
