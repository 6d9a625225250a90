// The reduction operators, on values of the wide (accumulation) type. The CPU and GPU code are both
// compiled without fused multiply-add, which would make their results differ in the last bits.
#pragma once

#include <type_traits>

#include "kernels/formats.h"

namespace mycoll {

template <class T>
struct ScalarOf {
  using Type = T;
};
template <class T>
struct ScalarOf<Pair<T>> {
  using Type = T;
};

// A wide type's real counterpart: the type of a PREMUL_SUM factor.
template <class Wide>
using Scalar = typename ScalarOf<Wide>::Type;

template <class Wide>
inline constexpr bool kIsComplex = !std::is_same_v<Wide, Scalar<Wide>>;

template <class Wide>
inline constexpr bool kIsScalable = std::is_floating_point_v<Scalar<Wide>>;

struct Add {
  template <class T>
  MYCOLL_HOST_DEVICE T operator()(T a, T b) const {
    if constexpr (kIsComplex<T>) {
      return {a.real + b.real, a.imag + b.imag};
    } else if constexpr (std::is_integral_v<T>) {  // Signed overflow would be undefined.
      using Unsigned = std::make_unsigned_t<T>;
      return static_cast<T>(static_cast<Unsigned>(a) + static_cast<Unsigned>(b));
    } else {
      return a + b;
    }
  }
};

struct Multiply {
  template <class T>
  MYCOLL_HOST_DEVICE T operator()(T a, T b) const {
    if constexpr (kIsComplex<T>) {
      return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
    } else if constexpr (std::is_integral_v<T>) {
      using Unsigned = std::make_unsigned_t<T>;
      return static_cast<T>(static_cast<Unsigned>(a) * static_cast<Unsigned>(b));
    } else {
      return a * b;
    }
  }
};

// As in torch.minimum and torch.maximum, a NaN on either side wins.
struct Minimum {
  template <class T>
  MYCOLL_HOST_DEVICE T operator()(T a, T b) const {
    return ((b < a) | (b != b)) ? b : a;  // NOLINT(misc-redundant-expression)
  }
};

struct Maximum {
  template <class T>
  MYCOLL_HOST_DEVICE T operator()(T a, T b) const {
    return ((b > a) | (b != b)) ? b : a;  // NOLINT(misc-redundant-expression)
  }
};

struct BitAnd {
  template <class T>
  MYCOLL_HOST_DEVICE T operator()(T a, T b) const {
    return a & b;
  }
};

struct BitOr {
  template <class T>
  MYCOLL_HOST_DEVICE T operator()(T a, T b) const {
    return a | b;
  }
};

struct BitXor {
  template <class T>
  MYCOLL_HOST_DEVICE T operator()(T a, T b) const {
    return a ^ b;
  }
};

// Calls `loop` with the operator for `op`, which must be defined on the format. Choosing here,
// around a loop, costs one predictable branch and spares a copy of the kernel for each operator.
template <class Format, class Loop>
MYCOLL_HOST_DEVICE void with_operator(ReduceOp op, const Loop& loop) {
  using Wide = typename Format::Wide;
  if constexpr (std::is_base_of_v<Bool, Format>) {
    if (op == ReduceOp::kBitXor) return loop(BitXor{});
    if (op == ReduceOp::kSum || op == ReduceOp::kMax || op == ReduceOp::kBitOr) {
      return loop(BitOr{});
    }
    loop(BitAnd{});
  } else {
    if (op <= ReduceOp::kPremulSum) return loop(Add{});
    if constexpr (!kIsComplex<Wide>) {
      if (op == ReduceOp::kMin) return loop(Minimum{});
      if (op == ReduceOp::kMax) return loop(Maximum{});
    }
    if constexpr (std::is_integral_v<Wide>) {
      if (op == ReduceOp::kBitAnd) return loop(BitAnd{});
      if (op == ReduceOp::kBitOr) return loop(BitOr{});
      if (op == ReduceOp::kBitXor) return loop(BitXor{});
    }
    loop(Multiply{});
  }
}

template <class Wide>
MYCOLL_HOST_DEVICE Wide scale(Wide value, Scalar<Wide> factor) {
  if constexpr (kIsComplex<Wide>) {
    return {value.real * factor, value.imag * factor};
  } else {
    return Multiply{}(value, factor);
  }
}

// Divides a finished sum by the number of ranks, for AVG. Integers are rounded towards zero.
template <class Wide>
MYCOLL_HOST_DEVICE Wide average(Wide sum, int ranks) {
  const auto divisor = static_cast<Scalar<Wide>>(ranks);
  if constexpr (kIsComplex<Wide>) {
    return {sum.real / divisor, sum.imag / divisor};
  } else {
    return sum / divisor;
  }
}

}  // namespace mycoll
