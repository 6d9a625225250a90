// The CPU's inner loop.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/dtype.h"

namespace mycoll {

struct FoldSource {
  const std::byte* data;
  bool partial;  // Wide elements.
  bool scaled;   // To be multiplied by the factor.
};

// Combines the sources pairwise. The destination may be one of them, and nothing has to be aligned.
struct Fold {
  std::span<const FoldSource> sources;
  std::byte* destination;
  bool stays_partial;  // Write wide elements instead of finishing the reduction.
  size_t count;
  ReduceOp op;
  double factor;
  int ranks;  // AVG's divisor.
};

// From least to most capable. All give the same bits, NaN payloads apart.
enum class Simd : uint8_t { kPortable, kAvx2, kAvx512 };

Simd best_simd();
std::string_view name_of(Simd simd);

using FoldFunction = void (*)(const Fold&);
FoldFunction fold_function(Dtype dtype, Simd simd = best_simd());

}  // namespace mycoll
