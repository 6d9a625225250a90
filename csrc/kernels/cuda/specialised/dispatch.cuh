// Defines, and picks among, the instances of a specialised kernel.
#pragma once

#include <type_traits>

#include "base/layout/launch.h"
#include "kernels/cuda/define_kernel.cuh"
#include "kernels/formats.h"

// Expands `define(..., ranks)` for each value of compiled_ranks().
#define MYCOLL_FOR_RANKS(define, ...) \
  define(__VA_ARGS__, 2) define(__VA_ARGS__, 4) define(__VA_ARGS__, 8)
// Expands `define(..., dtype, ranks)` for each specialised reduction. `dtype` is the name of a
// Dtype without its "k".
#define MYCOLL_FOR_FORMATS_AND_RANKS(define, ...) \
  MYCOLL_FOR_RANKS(define, __VA_ARGS__, Float32)  \
  MYCOLL_FOR_RANKS(define, __VA_ARGS__, Float16)  \
  MYCOLL_FOR_RANKS(define, __VA_ARGS__, Bfloat16)

namespace mycoll::device {

// Returns `kernel_for(size)`, where `size` is compiled_ranks(ranks) as a compile-time constant.
template <class KernelFor>
const void* by_ranks(int ranks, const KernelFor& kernel_for) {
  if (compiled_ranks(ranks) == 2) return kernel_for(std::integral_constant<uint32_t, 2>());
  if (compiled_ranks(ranks) == 4) return kernel_for(std::integral_constant<uint32_t, 4>());
  return kernel_for(std::integral_constant<uint32_t, kMostRanksSpecialised>());
}

// Returns `kernel_for(format)`, with the format of `dtype`. Null for a dtype that has no
// specialised reduction.
template <class KernelFor>
const void* by_format(Dtype dtype, const KernelFor& kernel_for) {
  if (dtype == Dtype::kFloat32) return kernel_for(FormatOf<Dtype::kFloat32>());
  if (dtype == Dtype::kFloat16) return kernel_for(FormatOf<Dtype::kFloat16>());
  if (dtype == Dtype::kBfloat16) return kernel_for(FormatOf<Dtype::kBfloat16>());
  return nullptr;
}

// Returns `kernel_for(format, size)`, with the arguments of by_format() and by_ranks().
template <class KernelFor>
const void* by_format_and_ranks(Dtype dtype, int ranks, const KernelFor& kernel_for) {
  return by_format(dtype, [&](auto format) {
    return by_ranks(ranks, [&](auto compiled) { return kernel_for(format, compiled); });
  });
}

}  // namespace mycoll::device
