// The CPU's inner loop: the fold, an element-wise reduction of several buffers into one.
#pragma once

#include <cstddef>
#include <span>

#include "base/dtype.h"
#include "kernels/cpu/simd.h"

namespace mycoll {

struct FoldSource {
  const std::byte* data;
  bool partial;  // Holds an unfinished reduction, as elements of the wide type.
  bool scaled;   // To be multiplied by Fold::factor first, for PREMUL_SUM.
};

// The arguments of one fold, which combines the sources in the order that base/pairwise.h defines.
// The destination may be one of the sources, and nothing has to be aligned.
struct Fold {
  std::span<const FoldSource> sources;
  std::byte* destination;
  bool stays_partial;  // Write wide elements instead of finishing the reduction.
  size_t count;        // In elements.
  ReduceOp op;
  double factor;  // PREMUL_SUM's.
  int ranks;      // AVG's divisor.
};

using FoldFunction = void (*)(const Fold&);
// The fold for `dtype`, which must not be kOpaque. The processor must support `simd`.
FoldFunction fold_function(Dtype dtype, Simd simd = best_simd());

}  // namespace mycoll
