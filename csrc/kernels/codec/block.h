// A block of the codec: 4 KiB of values, as 32 rows of 32 words.
//
// Nearly all work on a block is the same for each column. A Team says how the columns are shared
// out: a CPU thread holds them all, in loops that the compiler vectorises, and each thread of a
// warp holds one, in registers. A Team has these static members, which all its threads call
// together:
//
//   kColumns                       how many columns a thread holds
//   first_column()                 which is the first of them
//   max_of(row)                    the row's largest word
//   nonzero_columns(row)           a bit for each of the row's words that is not zero
//   word_of(row, column)           one word of a row
//   set_word(row, column, word)
//   pack(row, columns, to)         stores the words whose bits are set in `columns`, without gaps
//   unpack(from, columns, row)     undoes pack(), with zero for the other words
//   store_wrapped(row, area, words, at)
//   load_wrapped(area, words, at, row)
//                                  access a row from word `at` of an area, wrapping round at its
//                                  end
//   load(from, bytes, block)       reads values from any address, and pads them with zeros
//   store(block, to, bytes)
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/layout/coding.h"

// Loops over a block's rows are unrolled on a GPU, or the block could not stay in registers.
#ifdef __CUDA_ARCH__
#define MYCOLL_UNROLL_ROWS _Pragma("unroll")
#else
#define MYCOLL_UNROLL_ROWS
#endif

namespace mycoll::codec {

inline constexpr uint32_t kWordBytes = sizeof(uint32_t);
inline constexpr uint32_t kRows = 32;
inline constexpr uint32_t kRowWords = 32;
inline constexpr uint32_t kBlockWords = kRows * kRowWords;
static_assert(kBlockWords * kWordBytes == kCodedBlockBytes);

// A thread's share of a row, and of a block.
template <class Team>
using Row = uint32_t[Team::kColumns];
template <class Team>
using Block = Row<Team>[kRows];

MYCOLL_HOST_DEVICE uint32_t count_bits(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __popc(word);
#else
  return __builtin_popcount(word);
#endif
}

MYCOLL_HOST_DEVICE uint32_t larger_of(uint32_t a, uint32_t b) { return a > b ? a : b; }

// Transposes the 32 x 32 bits of each column, by exchanging ever smaller squares across the
// diagonal. Row p is then bit plane p: bit p of each of the column's words. Its own inverse.
template <class Team, uint32_t kSide = kRows / 2, uint32_t kLowHalves = 0x0000ffff>
MYCOLL_HOST_DEVICE void transpose(Block<Team>& block) {
  MYCOLL_UNROLL_ROWS
  for (uint32_t pair = 0; pair < kRows / 2; ++pair) {
    const uint32_t row = pair + pair / kSide * kSide;
    for (uint32_t column = 0; column < Team::kColumns; ++column) {
      const uint32_t upper = block[row][column];
      const uint32_t lower = block[row + kSide][column];
      block[row][column] = (upper & kLowHalves) | (lower << kSide & ~kLowHalves);
      block[row + kSide][column] = (upper >> kSide & kLowHalves) | (lower & ~kLowHalves);
    }
  }
  if constexpr (kSide > 1) transpose<Team, kSide / 2, kLowHalves ^ kLowHalves << kSide / 2>(block);
}

}  // namespace mycoll::codec
