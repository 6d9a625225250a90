// Number formats, shared by the CPU and CUDA kernels so that both compute the same bits.
//
// A format names the type in which elements are stored (Narrow) and the one in which they are
// accumulated (Wide), and converts between the two, rounding to nearest even.
#pragma once

#include <cstdint>

#include "base/dtype.h"
#include "base/portable.h"

namespace mycoll {

// The format of a built-in type, which converts by plain casts.
template <class Stored, class Accumulated = Stored>
struct Native {
  using Narrow = Stored;
  using Wide = Accumulated;
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number here.
  MYCOLL_HOST_DEVICE static Wide widen(Narrow value) { return value; }
  MYCOLL_HOST_DEVICE static Narrow narrow(Wide value) { return static_cast<Narrow>(value); }
};

// The format of torch.bool. Any non-zero byte counts as true.
struct Bool {
  using Narrow = uint8_t;
  using Wide = uint8_t;
  MYCOLL_HOST_DEVICE static Wide widen(Narrow value) { return value != 0 ? 1 : 0; }
  MYCOLL_HOST_DEVICE static Narrow narrow(Wide value) { return value; }
};

// How a small float encodes infinity and NaN, and what a value that is too large becomes.
enum class Specials : uint8_t {
  kIeee,    // The top exponent holds infinity and the NaNs. Overflow gives infinity.
  kFinite,  // Only the all-ones magnitude is NaN. Overflow saturates.
  kFnuz,    // Negative zero's code is the only NaN. Overflow gives NaN.
};

// The format of a float with fewer exponent bits than fp32. Written with selects so that loops
// vectorise, and without fp32 subnormals so that a flush-to-zero mode does not change the results.
template <class Code, int kMantissaBits, int kBias, Specials kSpecials>
struct Minifloat {
  using Narrow = Code;
  using Wide = float;

  MYCOLL_HOST_DEVICE static float widen(Code code) {
    const uint32_t magnitude = code & (kSign - 1);
    const float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) *
                            power_of_two(1 - kBias - kMantissaBits);
    uint32_t bits = magnitude < (1U << kMantissaBits) ? bits_as<uint32_t>(subnormal)
                                                      : (magnitude << kShift) + kRebias;
    if constexpr (kSpecials == Specials::kIeee) {
      bits = magnitude >= kInfinity ? bits | kFp32Infinity : bits;
    } else if constexpr (kSpecials == Specials::kFinite) {
      bits = magnitude == kNan ? kFp32Nan : bits;
    } else {
      bits = code == kNan ? kFp32Nan : bits;
    }
    return bits_as<float>(bits | (code & kSign) << kSignShift);
  }

  MYCOLL_HOST_DEVICE static Code narrow(float value) {
    const uint32_t bits = bits_as<uint32_t>(value) & 0x7fffffffU;
    // The anchor's unit in the last place equals this format's smallest subnormal, so adding it
    // makes the fp32 adder round to that precision.
    const float anchor = power_of_two(24 - kBias - kMantissaBits);
    const uint32_t subnormal =
        bits_as<uint32_t>(bits_as<float>(bits) + anchor) - bits_as<uint32_t>(anchor);
    const uint32_t to_even = (1U << (kShift - 1)) - 1 + ((bits >> kShift) & 1);
    const uint32_t normal = (bits - kRebias + to_even) >> kShift;

    uint32_t magnitude = bits < kRebias + (1U << 23) ? subnormal : normal;
    magnitude = magnitude > kOverflow ? kOverflow : magnitude;
    magnitude = bits > kFp32Infinity ? kNan : magnitude;
    const uint32_t sign = (bits_as<uint32_t>(value) >> kSignShift) & kSign;
    return static_cast<Code>(kSpecials == Specials::kFnuz && magnitude == 0 ? 0 : magnitude | sign);
  }

 private:
  static constexpr uint32_t kFp32Infinity = 0x7f800000;
  static constexpr uint32_t kFp32Nan = 0x7fc00000;
  static constexpr int kShift = 23 - kMantissaBits;
  static constexpr int kSignShift = 32 - 8 * sizeof(Code);
  static constexpr uint32_t kRebias = uint32_t{127 - kBias} << 23;
  static constexpr uint32_t kSign = 1U << (8 * sizeof(Code) - 1);
  static constexpr uint32_t kInfinity = kSign - (1U << kMantissaBits);
  static constexpr uint32_t kNan = kSpecials == Specials::kFnuz ? kSign : kSign - 1;
  static constexpr uint32_t kOverflow = kSpecials == Specials::kIeee     ? kInfinity
                                        : kSpecials == Specials::kFinite ? kNan - 1
                                                                         : kNan;

  MYCOLL_HOST_DEVICE static float power_of_two(int exponent) {
    return bits_as<float>(static_cast<uint32_t>(127 + exponent) << 23);
  }
};

struct Float16 : Minifloat<uint16_t, 10, 15, Specials::kIeee> {
#ifdef __CUDA_ARCH__
  __device__ __forceinline__ static float widen(uint16_t code) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(code));
    return value;
  }
  __device__ __forceinline__ static uint16_t narrow(float value) {
    uint16_t code;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(value));
    return code;
  }
#endif
};

struct Bfloat16 {
  using Narrow = uint16_t;
  using Wide = float;
  MYCOLL_HOST_DEVICE static float widen(uint16_t code) {
    return bits_as<float>(uint32_t{code} << 16);
  }
  MYCOLL_HOST_DEVICE static uint16_t narrow(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    uint16_t code;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(code) : "f"(value));
    return code;
#else
    const auto bits = bits_as<uint32_t>(value);
    const uint32_t rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return static_cast<uint16_t>((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fff : rounded);
#endif
  }
};

// A complex number.
template <class T>
struct Pair {
  T real;
  T imag;
};

template <class Component>
struct Complex {
  using Narrow = Pair<typename Component::Narrow>;
  using Wide = Pair<typename Component::Wide>;
  MYCOLL_HOST_DEVICE static Wide widen(Narrow value) {
    return {Component::widen(value.real), Component::widen(value.imag)};
  }
  MYCOLL_HOST_DEVICE static Narrow narrow(Wide value) {
    return {Component::narrow(value.real), Component::narrow(value.imag)};
  }
};

// The format of each dtype. Integers below 64 bits are widened so that AVG's sum does not overflow;
// the results of other operators wrap as usual.
template <Dtype>
struct FormatOf;
// clang-format off
template <> struct FormatOf<Dtype::kBool> : Bool {};
template <> struct FormatOf<Dtype::kInt8> : Native<int8_t, int32_t> {};
template <> struct FormatOf<Dtype::kUint8> : Native<uint8_t, uint32_t> {};
template <> struct FormatOf<Dtype::kInt16> : Native<int16_t, int32_t> {};
template <> struct FormatOf<Dtype::kUint16> : Native<uint16_t, uint32_t> {};
template <> struct FormatOf<Dtype::kInt32> : Native<int32_t, int64_t> {};
template <> struct FormatOf<Dtype::kUint32> : Native<uint32_t, uint64_t> {};
template <> struct FormatOf<Dtype::kInt64> : Native<int64_t> {};
template <> struct FormatOf<Dtype::kUint64> : Native<uint64_t> {};
template <> struct FormatOf<Dtype::kFloat8E4m3fn> : Minifloat<uint8_t, 3, 7, Specials::kFinite> {};
template <> struct FormatOf<Dtype::kFloat8E4m3fnuz> : Minifloat<uint8_t, 3, 8, Specials::kFnuz> {};
template <> struct FormatOf<Dtype::kFloat8E5m2> : Minifloat<uint8_t, 2, 15, Specials::kIeee> {};
template <> struct FormatOf<Dtype::kFloat8E5m2fnuz> : Minifloat<uint8_t, 2, 16, Specials::kFnuz> {};
template <> struct FormatOf<Dtype::kFloat16> : Float16 {};
template <> struct FormatOf<Dtype::kBfloat16> : Bfloat16 {};
template <> struct FormatOf<Dtype::kFloat32> : Native<float> {};
template <> struct FormatOf<Dtype::kFloat64> : Native<double> {};
template <> struct FormatOf<Dtype::kComplex32> : Complex<Float16> {};
template <> struct FormatOf<Dtype::kComplex64> : Complex<Native<float>> {};
template <> struct FormatOf<Dtype::kComplex128> : Complex<Native<double>> {};
// clang-format on

// Every dtype before kOpaque has a format.
inline constexpr int kFormatCount = static_cast<int>(Dtype::kOpaque);

}  // namespace mycoll
