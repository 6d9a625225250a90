#pragma once

#include <ATen/record_function.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <memory>
#include <optional>

#include "backend/operation.h"
#include "engine/communicator.h"
#include "engine/nvtx_range.h"

namespace mycoll::backend {

// Shows operations to NVTX under a name such as "mycoll:all_reduce (4096 bytes, oneshot)". Since
// torch.profiler groups events by name, it gets the size and the algorithm as arguments instead.
class Trace {
 public:
  // Starts a trace that lasts until it is destroyed, on this thread. Kernels launched meanwhile are
  // attributed to it. Null unless a profiler or an NVTX tool is listening.
  static std::unique_ptr<Trace> scoped(Communicator& communicator, const Operations& operations);
  // Starts a trace that lasts until end(). Null unless a profiler or an NVTX tool is listening.
  static std::unique_ptr<Trace> async(Communicator& communicator, const Operations& operations);

  Trace(Communicator& communicator, const Operations& operations, bool is_async);

  // Ends a trace from async(). It may be called on any thread.
  void end();

 private:
  at::RecordFunction record_{at::RecordScope::USER_SCOPE};
  // The profiler's state on the thread that started the trace, which end() reinstates. The rest of
  // that thread's state is left out: installing its Python hooks elsewhere would need the GIL.
  std::shared_ptr<c10::ThreadLocalDebugInfo> origin_;
  std::optional<NvtxRange> range_;
};

}  // namespace mycoll::backend
