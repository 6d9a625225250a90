// Helpers for headers that both the host compiler and nvcc read.
#pragma once

#include <cstring>

#ifdef __CUDACC__
#define MYCOLL_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define MYCOLL_HOST_DEVICE inline
#endif

namespace mycoll {

template <class T>
MYCOLL_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
MYCOLL_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

// std::bit_cast, which device code cannot call with every toolkit.
template <class To, class From>
MYCOLL_HOST_DEVICE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
  return to;
}

}  // namespace mycoll
