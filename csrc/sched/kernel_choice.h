#pragma once

#include <string_view>

#include "base/layout/launch.h"
#include "sched/executor_caps.h"
#include "sched/plan_shape.h"

namespace mycoll {

// The kernel that runs a rank's plan in the fused executor. All kernels send the same messages for
// the same plan, so ranks need not agree on it.
struct KernelChoice {
  enum Family : uint8_t { kInterpreter, kTransfer, kDirect };

  Family family = kInterpreter;
  DirectShape shape = {};  // Only for kDirect.

  bool operator==(const KernelChoice&) const = default;
};

// For example "interpreter" or "two-shot all_reduce".
std::string_view name_of(const KernelChoice& kernel);

// What the choice of a kernel depends on, apart from the plan's shape.
struct KernelInputs {
  Dtype dtype;  // Of the folds; opaque if there are none.
  Part longest_part;
  int channels;
  bool has_ragged_parts;  // As in CallShape.
  // Every part begins at a multiple of kPackBytes. The cost model, which sees no addresses, assumes
  // that they do, as they do in tensors fresh from torch's allocator.
  bool is_aligned = true;
};

// The one rule by which a call is both priced and launched.
KernelChoice choose_kernel(const PlanShape& shape, const KernelInputs& inputs,
                           const ExecutorCaps& caps);

}  // namespace mycoll
