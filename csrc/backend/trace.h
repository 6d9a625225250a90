#pragma once

#include <ATen/ThreadLocalState.h>
#include <ATen/record_function.h>

#include <memory>
#include <optional>

#include "backend/operation.h"
#include "engine/communicator.h"
#include "engine/nvtx_range.h"

namespace mycoll::backend {

// Shows operations to torch.profiler and to NVTX, under a name such as
// "mycoll:all_reduce (4096 bytes, oneshot)".
class Trace {
 public:
  // Both return null unless something is listening.
  // Lasts until it is destroyed, on this thread. Kernels launched meanwhile count as its own.
  static std::unique_ptr<Trace> scoped(const Communicator& communicator,
                                       const Operations& operations);
  // Lasts until end().
  static std::unique_ptr<Trace> async(const Communicator& communicator,
                                      const Operations& operations);

  Trace(const Communicator& communicator, const Operations& operations, bool is_async);

  // On any thread.
  void end();

 private:
  at::RecordFunction record_{at::RecordScope::USER_SCOPE};
  std::optional<at::ThreadLocalState> origin_;  // The profiler's state belongs to a thread.
  std::optional<NvtxRange> range_;
};

}  // namespace mycoll::backend
