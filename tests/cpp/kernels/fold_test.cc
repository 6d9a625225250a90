#include "kernels/cpu/fold.h"

#include <gtest/gtest.h>

#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "base/layout/step.h"
#include "kernels/formats.h"

namespace mycoll {
namespace {

using Bytes = std::vector<std::byte>;

template <class Format>
class NarrowFloat : public ::testing::Test {};

using NarrowFloats =
    ::testing::Types<FormatOf<Dtype::kFloat8E4m3fn>, FormatOf<Dtype::kFloat8E4m3fnuz>,
                     FormatOf<Dtype::kFloat8E5m2>, FormatOf<Dtype::kFloat8E5m2fnuz>,
                     FormatOf<Dtype::kFloat16>, FormatOf<Dtype::kBfloat16>>;
TYPED_TEST_SUITE(NarrowFloat, NarrowFloats);

TYPED_TEST(NarrowFloat, RoundsToNearestEven) {
  using Code = typename TypeParam::Narrow;
  Code code = 0;
  for (; std::isfinite(TypeParam::widen(code + 1)); ++code) {
    const float low = TypeParam::widen(code);
    const float high = TypeParam::widen(code + 1);
    const float middle = low + (high - low) / 2;
    ASSERT_LT(low, high);
    ASSERT_EQ(TypeParam::narrow(low), code);
    ASSERT_EQ(TypeParam::narrow(std::nextafter(middle, low)), code);
    ASSERT_EQ(TypeParam::narrow(middle), code + code % 2);
    ASSERT_EQ(TypeParam::narrow(std::nextafter(middle, high)), code + 1);
    ASSERT_EQ(TypeParam::widen(TypeParam::narrow(-high)), -high);
  }
  EXPECT_GT(code, 120);
  EXPECT_TRUE(std::isnan(TypeParam::widen(TypeParam::narrow(NAN))));
}

template <class Format>
bool same_numbers(const std::byte* a, const std::byte* b, size_t bytes) {
  using Code = typename Format::Narrow;
  for (size_t at = 0; at < bytes; at += sizeof(Code)) {
    Code x;
    Code y;
    std::memcpy(&x, a + at, sizeof(Code));
    std::memcpy(&y, b + at, sizeof(Code));
    const bool both_nan = std::isnan(Format::widen(x)) && std::isnan(Format::widen(y));
    if (!both_nan && std::memcmp(a + at, b + at, sizeof(Code)) != 0) return false;
  }
  return true;
}

// Whether two results have equal bits, where any NaN counts as equal to any other.
bool same(Dtype dtype, const Bytes& a, const Bytes& b) {
  const auto as = [&]<class Format>(Format /*format*/) {
    return same_numbers<Format>(a.data() + 1, b.data() + 1, a.size() - 1);
  };
  switch (dtype) {
      // clang-format off
    case Dtype::kFloat8E4m3fn: return as(FormatOf<Dtype::kFloat8E4m3fn>{});
    case Dtype::kFloat8E5m2:   return as(FormatOf<Dtype::kFloat8E5m2>{});
    case Dtype::kBfloat16:     return as(Bfloat16{});
    case Dtype::kFloat16:
    case Dtype::kComplex32:    return as(Float16{});
    case Dtype::kFloat32:
    case Dtype::kComplex64:    return as(Native<float>{});
    case Dtype::kFloat64:
    case Dtype::kComplex128:   return as(Native<double>{});
    default:                   return a == b;
      // clang-format on
  }
}

// Returns the fold of `inputs`. Data begins at each buffer's second byte, so that nothing is
// aligned, and ends with the allocation, so that the sanitizers see an overrun.
Bytes folded(Dtype dtype, Simd simd, ReduceOp op, const std::vector<Bytes>& inputs) {
  std::vector<FoldSource> sources;
  sources.reserve(inputs.size());
  for (const Bytes& input : inputs) {
    sources.push_back({input.data() + 1, false, op == ReduceOp::kPremulSum});
  }
  Bytes result(inputs[0].size());
  const size_t count = (result.size() - 1) / size_of(dtype);
  fold_function(dtype, simd)({sources, result.data() + 1, false, count, op, 0.3, 3});
  return result;
}

template <class Visit>
void for_each_reduction(const Visit& visit) {
  std::mt19937 random(7);
  for (int type = 0; type < kFormatCount; ++type) {
    for (int code = 0; code < kReduceOpCount; ++code) {
      const auto dtype = static_cast<Dtype>(type);
      const auto op = static_cast<ReduceOp>(code);
      if (!is_defined_on(op, dtype)) continue;
      std::vector<Bytes> inputs(3, Bytes(1 + (1000 + random() % 3000) * size_of(dtype)));
      for (Bytes& input : inputs) {
        for (std::byte& byte : input) byte = static_cast<std::byte>(random());
      }
      SCOPED_TRACE(::testing::Message() << name_of(op) << " on " << name_of(dtype));
      visit(dtype, op, inputs);
    }
  }
}

TEST(Fold, EveryInstructionSetGivesThePortableBits) {
  if (best_simd() == Simd::kPortable) GTEST_SKIP() << "this processor has only the portable code";
  for_each_reduction([](Dtype dtype, ReduceOp op, const std::vector<Bytes>& inputs) {
    const Bytes portable = folded(dtype, Simd::kPortable, op, inputs);
    for (const Simd simd : {Simd::kAvx2, Simd::kAvx512}) {
      if (simd > best_simd()) continue;
      EXPECT_TRUE(same(dtype, folded(dtype, simd, op, inputs), portable)) << name_of(simd);
    }
  });
}

float pairwise_sum(std::span<const float> terms) {
  if (terms.size() == 1) return terms[0];
  const size_t left = std::bit_floor(terms.size() - 1);
  return pairwise_sum(terms.first(left)) + pairwise_sum(terms.subspan(left));
}

TEST(Fold, AddsPairwiseWhateverItsSourcesAre) {
  std::mt19937 random(3);
  std::normal_distribution<float> normal;
  for (size_t trial = 0; trial <= 400; ++trial) {
    std::vector<float> terms(trial < 400 ? 1 + trial % 70 : kMaxRanks);
    std::vector<FoldSource> sources;
    for (float& term : terms) {
      term = normal(random);
      sources.push_back({reinterpret_cast<std::byte*>(&term), random() % 4 == 0, false});
    }
    float sum = 0;
    fold_function(Dtype::kFloat32)(
        {sources, reinterpret_cast<std::byte*>(&sum), false, 1, ReduceOp::kSum, 1, 1});
    ASSERT_EQ(sum, pairwise_sum(terms)) << terms.size();
  }
}

TEST(Fold, KeepsDenormalsOnAThreadThatFlushesThem) {
  std::fenv_t usual;
  std::fegetenv(&usual);
  std::fenv_t flushing = usual;
#ifdef __x86_64__
  flushing.__mxcsr |= 0x8040;
#elif defined(__aarch64__)
  flushing.__fpcr |= 1 << 24;
#endif
  float tiny = std::numeric_limits<float>::denorm_min();
  const FoldSource source{reinterpret_cast<std::byte*>(&tiny), false, false};
  const std::array sources{source, source};
  float sum = 0;

  std::fesetenv(&flushing);
  fold_function(Dtype::kFloat32)(
      {sources, reinterpret_cast<std::byte*>(&sum), false, 1, ReduceOp::kSum, 1, 1});
  const volatile float term = tiny;
  const volatile float flushed = term + term;
  std::fesetenv(&usual);
  EXPECT_EQ(std::bit_cast<uint32_t>(sum), 2U);
  EXPECT_EQ(std::bit_cast<uint32_t>(float{flushed}), 0U);
}

TEST(Fold, PassingAPartialOnLosesNothing) {
  for_each_reduction([](Dtype dtype, ReduceOp op, const std::vector<Bytes>& inputs) {
    const size_t count = (inputs[0].size() - 1) / size_of(dtype);
    const bool scaled = op == ReduceOp::kPremulSum;
    Bytes partial(count * wide_size_of(dtype));
    Bytes result(inputs[0].size());
    const std::array<FoldSource, 2> early{
        {{inputs[0].data() + 1, false, scaled}, {inputs[1].data() + 1, false, scaled}}};
    const std::array<FoldSource, 2> late{
        {{partial.data(), true, false}, {inputs[2].data() + 1, false, scaled}}};
    fold_function(dtype)({early, partial.data(), true, count, op, 0.3, 3});
    fold_function(dtype)({late, result.data() + 1, false, count, op, 0.3, 3});
    EXPECT_TRUE(same(dtype, result, folded(dtype, best_simd(), op, inputs)));
  });
}

}  // namespace
}  // namespace mycoll
