// The lossless transform. The exponents within a block are close to each other, so their distances
// from the largest have upper bits that are nearly all zero.
#pragma once

#include "kernels/codec/block.h"

namespace mycoll::codec {

// Where the exponents lie in a block's words. A word holds up to four values, or half of one.
class Exponents {
 public:
  MYCOLL_HOST_DEVICE explicit Exponents(const SliceFormat& format) {
    switch (format.dtype) {
        // clang-format off
      case Dtype::kFloat8E4m3fn:
      case Dtype::kFloat8E4m3fnuz: value_bits_ = 8;  bits_ = 4;  break;
      case Dtype::kFloat8E5m2:
      case Dtype::kFloat8E5m2fnuz: value_bits_ = 8;  bits_ = 5;  break;
      case Dtype::kFloat16:
      case Dtype::kComplex32:      value_bits_ = 16; bits_ = 5;  break;
      case Dtype::kBfloat16:       value_bits_ = 16; bits_ = 8;  break;
      case Dtype::kFloat64:
      case Dtype::kComplex128:     value_bits_ = 64; bits_ = 11; break;
      default:                     break;
        // clang-format on
    }
    if (format.partial && value_bits_ < 32) *this = Exponents();
  }

  // The exponent with all bits set, which in the IEEE formats marks infinities and NaNs.
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t all_ones() const { return (1U << bits_) - 1; }

  template <class Team>
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t largest_in(const Block<Team>& block) const {
    Row<Team> field;
    Row<Team> largest = {};
    in_each_column<Team>(all_ones() << shift(), field);
    for (uint32_t skipped = 0; skipped < 32; skipped += value_bits_) {
      MYCOLL_UNROLL_ROWS
      for (const Row<Team>& row : block) {
        for (uint32_t column = 0; column < Team::kColumns; ++column) {
          largest[column] = larger_of(largest[column], row[column] << skipped & field[column]);
        }
      }
    }
    return Team::max_of(largest) >> shift();
  }

  // Replaces each exponent by its distance from `largest`, which none may exceed. Its own inverse.
  template <class Team>
  MYCOLL_HOST_DEVICE void subtract_from(uint32_t largest, Block<Team>& block) const {
    Row<Team> fields;
    in_each_column<Team>(in_each_value(all_ones()), fields);
    const uint32_t minuend = in_each_value(largest & all_ones());
    MYCOLL_UNROLL_ROWS
    for (Row<Team>& row : block) {
      for (uint32_t column = 0; column < Team::kColumns; ++column) {
        const uint32_t distances = minuend - (row[column] & fields[column]);
        row[column] = (row[column] & ~fields[column]) | (distances & fields[column]);
      }
    }
  }

 private:
  Exponents() = default;

  // The position of the exponent of a word's uppermost value, just below its sign.
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t shift() const { return 31 - bits_; }

  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t in_each_value(uint32_t exponent) const {
    uint32_t word = exponent << shift();
    if (value_bits_ <= 16) word |= word >> 16;
    if (value_bits_ <= 8) word |= word >> 8;
    return word;
  }

  // Fills a row with `mask`, except for the lower words of 64-bit values, which have no exponent.
  template <class Team>
  MYCOLL_HOST_DEVICE void in_each_column(uint32_t mask, Row<Team>& row) const {
    for (uint32_t column = 0; column < Team::kColumns; ++column) {
      row[column] = value_bits_ == 64 && (Team::first_column() + column) % 2 == 0 ? 0 : mask;
    }
  }

  // As in float32, the wide type of all smaller floats.
  uint32_t value_bits_ = 32;
  uint32_t bits_ = 8;
};

}  // namespace mycoll::codec
