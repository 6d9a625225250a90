// The lossy transform. Each row gets a scale, and each value becomes a sign and a small multiple of
// that scale, rounded up or down at random so that it is right on average.
//
// Scales are powers of two. Every format can then hold a quantised value exactly, and quantising it
// again changes nothing, so a result stays the same however many ranks forward it.
#pragma once

#include <type_traits>

#include "kernels/codec/block.h"
#include "kernels/formats.h"

namespace mycoll::codec {

// The scales of a block's rows, as float32 exponents, four to a word.
inline constexpr uint32_t kScaleWords = kRows / kWordBytes;
inline constexpr uint32_t kScaleColumns = (1U << kScaleWords) - 1;

// Quantises values of `Format`, which has 16 or 32 bits. A quantised value keeps its place and its
// sign bit, and has the multiple in its lowest bits.
template <class Team, class Format>
class Quantiser {
 public:
  // Every value must be finite and below the format's highest binade, so that none can round up to
  // infinity. `seed` picks the random numbers.
  MYCOLL_HOST_DEVICE static void quantise(Block<Team>& block, Row<Team>& scales, Compression mode,
                                          uint32_t seed) {
    const uint32_t magnitude_bits = mode == Compression::kInt8 ? 7 : 3;
    uint32_t four_scales = 0;
    MYCOLL_UNROLL_ROWS
    for (uint32_t row = 0; row < kRows; ++row) {
      const uint32_t scale = scale_for(block[row], magnitude_bits);
      four_scales = four_scales >> 8 | scale << 24;
      if (row % kWordBytes == kWordBytes - 1) Team::set_word(scales, row / kWordBytes, four_scales);
      const auto inverse = bits_as<float>((254 - scale) << 23);
      for (uint32_t column = 0; column < Team::kColumns; ++column) {
        const uint32_t noise = scramble(seed + row * kRowWords + Team::first_column() + column);
        block[row][column] = map_magnitudes(block[row][column], [&](uint32_t bits, uint32_t at) {
          // Uniform within (0, 1). With its 17 bits, adding it to a whole multiple is exact.
          const auto fraction = static_cast<int32_t>((noise >> at & 0xffff) * 2 + 1);
          const float offset = static_cast<float>(fraction) * 0x1p-17F;
          return static_cast<uint32_t>(static_cast<int32_t>(widen(bits) * inverse + offset));
        });
      }
    }
  }

  // Turns multiples back into values. Safe for any bits in `block` and `scales`.
  MYCOLL_HOST_DEVICE static void restore(Block<Team>& block, const Row<Team>& scales) {
    MYCOLL_UNROLL_ROWS
    for (uint32_t row = 0; row < kRows; ++row) {
      const uint32_t four_scales = Team::word_of(scales, row / kWordBytes);
      const auto scale = bits_as<float>((four_scales >> 8 * (row % kWordBytes) & 0xff) << 23);
      for (uint32_t& word : block[row]) {
        word = map_magnitudes(word, [&](uint32_t multiple, uint32_t /*at*/) -> uint32_t {
          const auto value = static_cast<float>(static_cast<int32_t>(multiple)) * scale;
          return bits_as<Bits>(Format::narrow(value));
        });
      }
    }
  }

 private:
  using Narrow = typename Format::Narrow;
  static constexpr bool kHasPairs = sizeof(Narrow) < kWordBytes;
  using Bits = std::conditional_t<kHasPairs, uint16_t, uint32_t>;
  static constexpr uint32_t kSigns = kHasPairs ? 0x80008000 : 0x80000000;

  MYCOLL_HOST_DEVICE static float widen(uint32_t bits) {
    return Format::widen(bits_as<Narrow>(static_cast<Bits>(bits)));
  }

  // Replaces the magnitude of each value in `word` by `map(magnitude, its position in bits)`.
  template <class Map>
  MYCOLL_HOST_DEVICE static uint32_t map_magnitudes(uint32_t word, const Map& map) {
    const uint32_t magnitudes = word & ~kSigns;
    if constexpr (kHasPairs) {
      return (word & kSigns) | map(magnitudes & 0xffff, 0) | map(magnitudes >> 16, 16) << 16;
    } else {
      return (word & kSigns) | map(magnitudes, 0);
    }
  }

  // The float32 exponent of the least normal scale by which all of the row's multiples fit into
  // `magnitude_bits`.
  MYCOLL_HOST_DEVICE static uint32_t scale_for(const Row<Team>& row, uint32_t magnitude_bits) {
    Row<Team> magnitudes;
    for (uint32_t column = 0; column < Team::kColumns; ++column) {
      const uint32_t both = row[column] & ~kSigns;
      magnitudes[column] = kHasPairs ? larger_of(both & 0xffff, both >> 16) : both;
    }
    const auto largest = bits_as<uint32_t>(widen(Team::max_of(magnitudes)));
    // The addition carries into the exponent if `largest` exceeds its binade's greatest multiple.
    const uint32_t exponent = (largest + (1U << (24 - magnitude_bits)) - 1) >> 23;
    return larger_of(exponent, magnitude_bits) - (magnitude_bits - 1);
  }
};

}  // namespace mycoll::codec
