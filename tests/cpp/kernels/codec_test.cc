#include "kernels/cpu/codec.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "support/floats.h"

namespace mycoll::test {
namespace {

using Slice = std::vector<std::byte>;

constexpr std::array kRoundableTypes{Dtype::kFloat16, Dtype::kBfloat16, Dtype::kFloat32};
constexpr std::array kQuantisingModes{Compression::kInt8, Compression::kInt4};

std::vector<Simd> usable_simds() {
  std::vector all{Simd::kPortable, Simd::kAvx2, Simd::kAvx512};
  std::erase_if(all, [](Simd simd) { return simd > best_simd(); });
  return all;
}

SliceFormat lossless(Dtype dtype, bool partial = false) {
  return {dtype, partial, Compression::kLossless, 0};
}

// Empty if the slice was given up. The buffers here and below have no spare room, so that the
// address sanitizer sees every stray access.
Slice encoded(const SliceFormat& format, const Slice& plain, Simd simd = best_simd()) {
  Slice coded(plain.size());
  return {coded.begin(), coded.begin() + encode(format, plain, coded.data(), simd)};
}

Slice after_round_trip(const SliceFormat& format, const Slice& plain) {
  Slice restored(plain.size());
  EXPECT_TRUE(decode(format, encoded(format, plain), restored));
  return restored;
}

double shrinkage(const SliceFormat& format, const Slice& plain) {
  return static_cast<double>(plain.size()) / static_cast<double>(encoded(format, plain).size());
}

// Bytes that shrink as any dtype: random in some bit positions, and in the others zero but for rare
// bursts of ones. Those make NaNs with payloads and infinities, among denormals and signed zeros.
Slice sparse_bits(size_t bytes, std::mt19937& random) {
  Slice slice(bytes);
  uint32_t used = 0x81838183;
  for (int thinning = 0; thinning < 2; ++thinning) used &= random();
  for (size_t at = 0; at < bytes; ++at) slice[at] = std::byte(random() & used >> 8 * (at % 4));
  for (size_t bursts = bytes / 5000; bursts > 0; --bursts) {
    std::fill_n(&slice[random() % (bytes - 4)], 1 + random() % 4, std::byte{0xff});
  }
  return slice;
}

TEST(Codec, RestoresEveryBitOfEveryFloatTypeWithEveryInstructionSet) {
  std::mt19937 random(1);
  int trials = 0;
  int shrunk = 0;
  for (int code = 0; code < 12 * kDtypeCount; ++code) {
    const auto dtype = static_cast<Dtype>(code % kDtypeCount);
    if (!is_floating(dtype)) continue;
    const SliceFormat format = lossless(dtype, random() % 4 == 0);
    const Slice plain = sparse_bits(kCodedBlockBytes + random() % 20'000, random);
    const Slice coded = encoded(format, plain, Simd::kPortable);
    ++trials;
    if (coded.empty()) continue;
    ++shrunk;
    for (const Simd simd : usable_simds()) {
      EXPECT_EQ(encoded(format, plain, simd), coded) << name_of(dtype) << ' ' << name_of(simd);
      Slice restored(plain.size());
      EXPECT_TRUE(decode(format, coded, restored, simd));
      EXPECT_EQ(restored, plain) << name_of(dtype) << ' ' << name_of(simd);
    }
  }
  EXPECT_GT(shrunk, trials * 3 / 4);
}

TEST(Codec, ShrinksWhatTrainingSends) {
  constexpr size_t kCount = 1 << 15;
  const std::vector<float> gradient = gaussian(Dtype::kBfloat16, kCount, 1, 1e-4F);
  std::vector<float> sum = gaussian(Dtype::kBfloat16, kCount, 2, 1e-4F);
  std::ranges::transform(sum, gradient, sum.begin(), std::plus());
  std::vector<double> doubles(gradient.begin(), gradient.end());
  const std::span double_bytes = std::as_bytes(std::span(doubles));

  EXPECT_GT(shrinkage(lossless(Dtype::kBfloat16), stored_as(Dtype::kBfloat16, gradient)), 1.36);
  EXPECT_GT(shrinkage(lossless(Dtype::kFloat32), stored_as(Dtype::kFloat32, gradient)), 2.7);
  EXPECT_GT(shrinkage(lossless(Dtype::kBfloat16, true), stored_as(Dtype::kFloat32, sum)), 1.85);
  EXPECT_GT(shrinkage(lossless(Dtype::kFloat64), {double_bytes.begin(), double_bytes.end()}), 5);
  EXPECT_GT(shrinkage(lossless(Dtype::kFloat32), Slice(4 * kCount)), 300);
}

TEST(Codec, GivesUpOnRandomBitsWithinAFewBlocks) {
  std::mt19937 random(2);
  Slice plain(64 * kCodedBlockBytes);
  std::ranges::generate(plain, [&] { return std::byte(random()); });
  Slice coded(plain.size());
  EXPECT_EQ(encode(lossless(Dtype::kBfloat16), plain, coded.data()), 0U);
  EXPECT_TRUE(std::ranges::all_of(std::span(coded).subspan(3 * kCodedBlockBytes),
                                  [](std::byte byte) { return byte == std::byte{}; }));
}

TEST(Codec, DecodesDamagedSlicesWithinBounds) {
  std::mt19937 random(3);
  int refused = 0;
  int accepted = 0;
  for (int trial = 0; trial < 60; ++trial) {
    const Dtype dtype = kRoundableTypes.at(trial % 3);
    const SliceFormat format{dtype, false,
                             trial % 2 == 0 ? Compression::kInt4 : Compression::kLossless, 0};
    const Slice plain = stored_as(dtype, gaussian(Dtype::kBfloat16, 4096 + random() % 4000, trial));
    const Slice whole = encoded(format, plain);
    for (int attempt = 0; attempt < 20; ++attempt) {
      const size_t length = attempt % 4 == 0 || whole.empty() ? random() % 200 : whole.size();
      Slice coded = whole;
      coded.resize(length);
      coded.shrink_to_fit();
      for (uint32_t flips = random() % 8; flips > 0 && length > 0; --flips) {
        coded[random() % std::min<size_t>(length, attempt % 2 == 0 ? 48 : length)] =
            std::byte(random());
      }
      Slice restored(plain.size());
      const std::vector<Simd> simds = usable_simds();
      ++(decode(format, coded, restored, simds[random() % simds.size()]) ? accepted : refused);
    }
  }
  EXPECT_GT(refused, 300);
  EXPECT_GT(accepted, 300);
}

TEST(Codec, RefusesATruncatedSliceAndUnrequestedLoss) {
  const Slice plain = stored_as(Dtype::kBfloat16, gaussian(Dtype::kBfloat16, 8192, 4));
  Slice restored(plain.size());
  const Slice coded = encoded(lossless(Dtype::kBfloat16), plain);
  EXPECT_FALSE(
      decode(lossless(Dtype::kBfloat16), std::span(coded).first(coded.size() - 1), restored));
  EXPECT_FALSE(decode(lossless(Dtype::kBfloat16),
                      encoded({Dtype::kBfloat16, false, Compression::kInt8, 0}, plain), restored));
}

TEST(Codec, QuantisesWithinOneStepAndThenNeverAgain) {
  for (const Dtype dtype : kRoundableTypes) {
    for (const Compression mode : kQuantisingModes) {
      for (const float deviation : {1e-39F, 1e-36F, 1e-6F, 1.F, 5000.F}) {
        const std::vector<float> values = gaussian(dtype, 5001, 5, deviation);
        const SliceFormat format{dtype, false, mode, 6};
        const Slice rounded = after_round_trip(format, stored_as(dtype, values));
        const float levels = mode == Compression::kInt8 ? 127 : 7;
        const float step = std::max(2 * 5 * deviation / levels, std::numeric_limits<float>::min());
        const std::vector<float> results = values_in(dtype, rounded);
        for (size_t at = 0; at < values.size(); ++at) ASSERT_NEAR(results[at], values[at], step);

        EXPECT_EQ(after_round_trip({dtype, false, mode, 7}, rounded), rounded);
        for (const Simd simd : usable_simds()) {
          Slice in_place = stored_as(dtype, values);
          quantise_in_place(format, in_place, simd);
          EXPECT_EQ(in_place, rounded);
        }
      }
    }
  }
}

TEST(Codec, QuantisesWithoutBias) {
  for (const Dtype dtype : kRoundableTypes) {
    // Each row's scale is 1, and rounding to nearest would turn the other values into zeros.
    std::vector<float> values(1 << 16, 0.125F);
    for (size_t at = 0; at < values.size(); at += 32) values[at] = -7;
    const std::vector<float> results = values_in(
        dtype, after_round_trip({dtype, false, Compression::kInt4, 8}, stored_as(dtype, values)));
    const auto ones = static_cast<double>(std::ranges::count(results, 1.F));
    EXPECT_NEAR(ones / (31 << 11), 0.125, 0.005);
    EXPECT_EQ(std::ranges::count(results, -7.F), 1 << 11);
  }
}

TEST(Codec, KeepsInfinitiesAndNansAndMakesNone) {
  for (const Dtype dtype : kRoundableTypes) {
    const float largest = dtype == Dtype::kFloat16 ? 65504 : 3.38e38F;
    for (const float special : {std::numeric_limits<float>::infinity(), NAN, -largest}) {
      std::vector<float> values = gaussian(dtype, 1 << 14, 9);
      values[10] = special;
      const Slice plain = stored_as(dtype, values);
      const Slice rounded = after_round_trip({dtype, false, Compression::kInt4, 10}, plain);
      const auto first_change = std::ranges::mismatch(rounded, plain).in2 - plain.begin();
      EXPECT_EQ(first_change / kCodedBlockBytes, 1);
    }
  }
}

TEST(Codec, RoundsNoPartialBeyondTheRangeOfItsTensor) {
  const Slice plain = stored_as(Dtype::kFloat32, std::vector<float>(1024, 65000));
  EXPECT_EQ(after_round_trip({Dtype::kFloat16, true, Compression::kInt4, 0}, plain), plain);
}

TEST(Codec, NarrowsPartialsToTheTensorsType) {
  const std::vector<float> sums = gaussian(Dtype::kFloat32, 5000, 11);
  for (const Dtype dtype : {Dtype::kFloat16, Dtype::kBfloat16}) {
    EXPECT_EQ(
        after_round_trip({dtype, true, Compression::kNarrow, 0}, stored_as(Dtype::kFloat32, sums)),
        stored_as(Dtype::kFloat32, values_in(dtype, stored_as(dtype, sums))));
  }
}

}  // namespace
}  // namespace mycoll::test
