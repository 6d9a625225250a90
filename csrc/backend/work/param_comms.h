#pragma once

#include <c10/util/FunctionRef.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "backend/operation.h"
#include "backend/work/work.h"

namespace mycoll::backend {

// Runs `action` within a `record_param_comms` event, from which tools for traces learn the call's
// kind, sizes and group. The event is as NCCL's backend records it.
void with_param_comms(const c10d::Backend& backend, const GroupRanks& members, const CallInfo& info,
                      bool is_async, const Operations& operations,
                      c10::function_ref<void()> action);

}  // namespace mycoll::backend
