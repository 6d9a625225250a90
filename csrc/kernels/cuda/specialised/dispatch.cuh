// Picks among the instances of a specialised kernel.
#pragma once

#include <type_traits>

#include "base/layout/launch.h"
#include "kernels/formats.h"

namespace mycoll::device {

// Returns `kernel_for(size)`, where `size` is compiled_ranks(ranks) as a compile-time constant.
template <class KernelFor>
const void* by_ranks(int ranks, const KernelFor& kernel_for) {
  if (compiled_ranks(ranks) == 2) return kernel_for(std::integral_constant<uint32_t, 2>());
  if (compiled_ranks(ranks) == 4) return kernel_for(std::integral_constant<uint32_t, 4>());
  return kernel_for(std::integral_constant<uint32_t, kMostRanksSpecialised>());
}

// Returns `kernel_for(format, size)`, with the format of `dtype` and with compiled_ranks(ranks) as
// a compile-time constant. Null for a dtype that has no specialised reduction.
template <class KernelFor>
const void* by_format_and_ranks(Dtype dtype, int ranks, const KernelFor& kernel_for) {
  const auto with = [&](auto format) {
    return by_ranks(ranks, [&](auto compiled) { return kernel_for(format, compiled); });
  };
  if (dtype == Dtype::kFloat32) return with(FormatOf<Dtype::kFloat32>());
  if (dtype == Dtype::kFloat16) return with(FormatOf<Dtype::kFloat16>());
  if (dtype == Dtype::kBfloat16) return with(FormatOf<Dtype::kBfloat16>());
  return nullptr;
}

}  // namespace mycoll::device
