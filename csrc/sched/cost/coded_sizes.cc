#include "sched/cost/coded_sizes.h"

namespace mycoll {
namespace {

// The bits that the lossless codec leaves of a value. A sign and an exponent take about 5, and a
// sum of a few values needs about 5.5 mantissa bits more than each of them.
constexpr double kSignAndExponent = 4.9;
constexpr double kGrowthOfSums = 5.5;
constexpr double kBfloat16Bits = kSignAndExponent + 7;
constexpr double kFloat16Bits = kSignAndExponent + 10;

CodedSizes lossless_sizes(Dtype dtype) {
  const auto of_16_bits = [](double bits) {
    return CodedSizes{bits / 16, bits / 16, (bits + kGrowthOfSums) / 32};
  };
  switch (dtype) {
    case Dtype::kBfloat16:
      return of_16_bits(kBfloat16Bits);
    case Dtype::kFloat16:
    case Dtype::kComplex32:
      return of_16_bits(kFloat16Bits);
    case Dtype::kFloat32: {  // Taken to be gradients under autocast, which are widened bfloat16.
      const double sum = (kBfloat16Bits + kGrowthOfSums) / 32;
      return {kBfloat16Bits / 32, sum, sum};
    }
    case Dtype::kComplex64: {
      const double any = (kSignAndExponent + 23) / 32;
      return {any, any, any};
    }
    case Dtype::kFloat64:
    case Dtype::kComplex128: {
      const double any = (kSignAndExponent + 52) / 64;
      return {any, any, any};
    }
    default:  // The float8 types.
      return {1, 1, (kSignAndExponent + 3 + kGrowthOfSums) / 32};
  }
}

}  // namespace

CodedSizes CodedSizes::of(Dtype dtype, Compression mode) {
  if (!is_floating(dtype) || mode == Compression::kOff) return {};
  const auto value_bits = static_cast<double>(8 * size_of(dtype));
  if (quantises(mode)) {
    constexpr double kScalesAndEntries = 0.011;
    const double bits = mode == Compression::kInt8 ? 8 : 4;
    const double narrow = bits / value_bits + kScalesAndEntries;
    return {narrow, narrow, bits / 32 + kScalesAndEntries};
  }
  CodedSizes sizes = lossless_sizes(dtype);
  if (mode == Compression::kNarrow) sizes.partial = sizes.result * value_bits / 32;
  return sizes;
}

}  // namespace mycoll
