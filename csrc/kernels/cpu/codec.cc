#include "kernels/cpu/codec.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/codec/codec.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace mycoll {
namespace {

using codec::kRowWords;
using codec::kWordBytes;

// One thread with all columns of a block. See kernels/codec/block.h.
struct PortableTeam {
  static constexpr uint32_t kColumns = kRowWords;
  using Row = uint32_t[kColumns];
  using Block = Row[codec::kRows];

  static constexpr uint32_t first_column() { return 0; }
  static uint32_t word_of(const Row& row, uint32_t column) { return row[column]; }
  static void set_word(Row& row, uint32_t column, uint32_t word) { row[column] = word; }

  static uint32_t max_of(const Row& row) {
    uint32_t largest = 0;
    // Left as a loop, because GCC does not vectorise a reduction that it has unrolled.
#pragma GCC unroll 1
    for (const uint32_t word : row) largest = std::max(largest, word);
    return largest;
  }

  static uint32_t nonzero_columns(const Row& row) {
    uint32_t columns = 0;
    for (uint32_t column = kColumns; column > 0; --column) {
      columns = 2 * columns + (row[column - 1] != 0 ? 1 : 0);
    }
    return columns;
  }

  static void pack(const Row& row, uint32_t columns, std::byte* to) {
    for (; columns != 0; columns &= columns - 1, to += kWordBytes) {
      copy(&row[std::countr_zero(columns)], to, kWordBytes);
    }
  }

  static void unpack(const std::byte* from, uint32_t columns, Row& row) {
    std::ranges::fill(row, 0);
    for (; columns != 0; columns &= columns - 1, from += kWordBytes) {
      copy(from, &row[std::countr_zero(columns)], kWordBytes);
    }
  }

  static void store_wrapped(const Row& row, std::byte* area, uint32_t words, uint32_t at) {
    const uint32_t room = words - at;
    if (room >= kColumns) return copy(row, area + at * kWordBytes, sizeof(Row));
    copy(row, area + at * kWordBytes, room * kWordBytes);
    copy(row + room, area, (kColumns - room) * kWordBytes);
  }

  static void load_wrapped(const std::byte* area, uint32_t words, uint32_t at, Row& row) {
    const uint32_t room = words - at;
    if (room >= kColumns) return copy(area + at * kWordBytes, row, sizeof(Row));
    copy(area + at * kWordBytes, row, room * kWordBytes);
    copy(area, row + room, (kColumns - room) * kWordBytes);
  }

  static void load(const std::byte* from, uint32_t bytes, Block& block) {
    if (bytes < sizeof(Block)) std::memset(block, 0, sizeof(Block));
    copy(from, block, bytes);
  }
  static void store(const Block& block, std::byte* to, uint32_t bytes) { copy(block, to, bytes); }

 private:
  static void copy(const void* from, void* to, size_t bytes) { std::memcpy(to, from, bytes); }
};

template <class Action>
[[gnu::flatten]] auto run_portable(const Action& action) {
  return action(PortableTeam());
}

#ifdef __x86_64__
struct Avx2Team : PortableTeam {
  [[MYCOLL_AVX2]] static uint32_t nonzero_columns(const Row& row) {
    uint32_t zeros = 0;
    for (uint32_t first = 0; first < kColumns; first += 8) {
      const __m256i words = _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(row + first));
      const __m256i is_zero = _mm256_cmpeq_epi32(words, _mm256_setzero_si256());
      zeros |= static_cast<uint32_t>(_mm256_movemask_ps(_mm256_castsi256_ps(is_zero))) << first;
    }
    return ~zeros;
  }
};

// Has no branches on the masks, which are unpredictable.
struct Avx512Team : PortableTeam {
  static constexpr uint32_t kLanes = 16;

  [[MYCOLL_AVX512]] static uint32_t nonzero_columns(const Row& row) {
    const __m512i low = _mm512_loadu_si512(row);
    const __m512i high = _mm512_loadu_si512(row + kLanes);
    return _mm512_test_epi32_mask(low, low) | uint32_t{_mm512_test_epi32_mask(high, high)}
                                                  << kLanes;
  }

  // Compresses in a register, since compressing into memory is very slow on some processors.
  [[MYCOLL_AVX512]] static void pack(const Row& row, uint32_t columns, std::byte* to) {
    for (uint32_t first = 0; first < kColumns; first += kLanes) {
      const auto half = static_cast<__mmask16>(columns >> first);
      const __m512i words = _mm512_maskz_compress_epi32(half, _mm512_loadu_si512(row + first));
      _mm512_mask_storeu_epi32(to, as_many_as(half), words);
      to += std::popcount(half) * kWordBytes;
    }
  }

  [[MYCOLL_AVX512]] static void unpack(const std::byte* from, uint32_t columns, Row& row) {
    for (uint32_t first = 0; first < kColumns; first += kLanes) {
      const auto half = static_cast<__mmask16>(columns >> first);
      const __m512i words = _mm512_maskz_loadu_epi32(as_many_as(half), from);
      _mm512_storeu_si512(row + first, _mm512_maskz_expand_epi32(half, words));
      from += std::popcount(half) * kWordBytes;
    }
  }

 private:
  // A mask of the lowest lanes, with as many as `lanes` has.
  static __mmask16 as_many_as(__mmask16 lanes) { return (1U << std::popcount(lanes)) - 1; }
};

template <class Action>
[[gnu::flatten, MYCOLL_AVX2]] auto run_avx2(const Action& action) {
  return action(Avx2Team());
}

template <class Action>
[[gnu::flatten, MYCOLL_AVX512]] auto run_avx512(const Action& action) {
  return action(Avx512Team());
}
#endif

// Calls `action` with the BlockCodec of each block of a slice, until it returns false. Returns
// whether it never did.
template <class Tensor, class Action>
bool all_blocks_as(const SliceFormat& format, uint32_t bytes, [[maybe_unused]] Simd simd,
                   const Action& action) {
  const auto loop = [&]<class Team>(Team /*team*/) {
    for (uint32_t index = 0; index < ceil_div(bytes, kCodedBlockBytes); ++index) {
      if (!action(codec::BlockCodec<Team, Tensor>(format, bytes, index))) return false;
    }
    return true;
  };
#ifdef __x86_64__
  if (simd == Simd::kAvx512) return run_avx512(loop);
  if (simd == Simd::kAvx2) return run_avx2(loop);
#endif
  return run_portable(loop);
}

template <class Action>
bool all_blocks(const SliceFormat& format, uint32_t bytes, Simd simd, const Action& action) {
  switch (is_lossy(format.mode) ? format.dtype : Dtype::kOpaque) {
      // clang-format off
    case Dtype::kFloat16:  return all_blocks_as<Float16>(format, bytes, simd, action);
    case Dtype::kBfloat16: return all_blocks_as<Bfloat16>(format, bytes, simd, action);
    case Dtype::kFloat32:  return all_blocks_as<Native<float>>(format, bytes, simd, action);
    default:               return all_blocks_as<codec::Exact>(format, bytes, simd, action);
      // clang-format on
  }
}

}  // namespace

uint32_t encode(const SliceFormat& format, std::span<const std::byte> plain, std::byte* coded,
                Simd simd) {
  const auto bytes = static_cast<uint32_t>(plain.size());
  codec::Usage usage = codec::Usage::of_directory(bytes);
  const auto add = [&](codec::Usage more) { return usage = {usage.tally + more.tally}; };
  const bool has_shrunk = all_blocks(
      format, bytes, simd, [&](auto&& block) { return block.encode(plain.data(), coded, add); });
  return has_shrunk ? usage.words() * kWordBytes : 0;
}

bool decode(const SliceFormat& format, std::span<const std::byte> coded, std::span<std::byte> plain,
            Simd simd) {
  return all_blocks(format, plain.size(), simd, [&](auto&& block) {
    return block.decode(coded.data(), coded.size(), plain.data());
  });
}

void quantise_in_place(const SliceFormat& format, std::span<std::byte> values, Simd simd) {
  all_blocks(format, values.size(), simd, [&](auto&& block) {
    block.quantise_in_place(values.data());
    return true;
  });
}

}  // namespace mycoll
