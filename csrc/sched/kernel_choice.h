#pragma once

#include <string_view>

#include "base/layout/launch.h"
#include "sched/executor_caps.h"
#include "sched/plan_shape.h"

namespace mycoll {

// The kernel that runs a rank's plan in the fused executor. All kernels send the same messages for
// the same plan, so ranks need not agree on it.
struct KernelChoice {
  // kInterpreter runs any plan. kTransfer runs a single copy to or from peers, by LL. kDirect is
  // one of the kernels compiled for a DirectShape, by LL or LL128. Those two stay within a host.
  // kSerial runs a small call that spans hosts, if PlanShape::is_serial.
  enum Family : uint8_t { kInterpreter, kTransfer, kDirect, kSerial };

  Family family = kInterpreter;
  DirectShape shape = {};  // Only for kDirect.

  bool operator==(const KernelChoice&) const = default;
};

// The kernel's name for display, such as "interpreter" or "two-shot all_reduce".
std::string_view name_of(const KernelChoice& kernel);

// What the choice of a kernel depends on, apart from the plan's shape.
struct KernelInputs {
  Dtype dtype;  // The type that is reduced; kOpaque if the call only moves bytes.
  Part longest_part;
  uint32_t widening;  // How many times larger than its input the plan's largest message is.
  int channels;
  bool has_ragged_parts;  // The parts differ in size, or their size is no multiple of kPackBytes.
  // Every part begins at a multiple of kPackBytes. The cost model, which sees no addresses, assumes
  // that they do, as they do in tensors fresh from torch's allocator.
  bool is_aligned = true;
};

// Picks the kernel for a plan of this shape. The cost model and the planner both call it, so that a
// call is priced for the kernel that runs it.
KernelChoice choose_kernel(const PlanShape& shape, const KernelInputs& inputs,
                           const ExecutorCaps& caps);

}  // namespace mycoll
