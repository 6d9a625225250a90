#include "kernels/cpu/simd.h"

#include <array>

namespace mycoll {
namespace {

Simd detect_simd() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("f16c")) return Simd::kPortable;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Simd::kAvx512 : Simd::kAvx2;
#else
  return Simd::kPortable;
#endif
}

}  // namespace

Simd best_simd() {
  static const Simd best = detect_simd();
  return best;
}

std::string_view name_of(Simd simd) {
  constexpr std::array<std::string_view, 3> kNames{"portable", "AVX2", "AVX-512"};
  return kNames.at(static_cast<size_t>(simd));
}

}  // namespace mycoll
