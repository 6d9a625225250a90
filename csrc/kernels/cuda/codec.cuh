// Coding of whole slices by one worker, whose warps take a block each. kernels/codec/codec.h
// describes the format. All threads of the worker must make each call together, and each call ends
// with a barrier. The functions are out of line, so that they take no registers from the plain
// path.
#pragma once

#include "kernels/codec/codec.h"
#include "kernels/cuda/memory.cuh"
#include "kernels/cuda/wait.cuh"

namespace mycoll::device {

// A warp with one column of a block in each thread. See kernels/codec/block.h. Its accesses are
// volatile, and so at system scope, because any of them may be to a slot.
struct WarpTeam {
  static constexpr uint32_t kColumns = 1;
  using Row = uint32_t[kColumns];
  using Block = Row[codec::kRows];
  static_assert(codec::kRowWords == kWarpSize);

  __device__ __forceinline__ static uint32_t first_column() { return threadIdx.x % kWarpSize; }
  __device__ __forceinline__ static uint32_t max_of(const Row& row) {
    return max_across_warp(row[0]);
  }
  __device__ __forceinline__ static uint32_t nonzero_columns(const Row& row) {
    return __ballot_sync(~0U, row[0] != 0);
  }
  __device__ __forceinline__ static uint32_t word_of(const Row& row, uint32_t column) {
    return __shfl_sync(~0U, row[0], static_cast<int>(column));
  }
  __device__ __forceinline__ static void set_word(Row& row, uint32_t column, uint32_t word) {
    if (column == first_column()) row[0] = word;
  }

  __device__ __forceinline__ static void pack(const Row& row, uint32_t columns, std::byte* to) {
    if (is_among(columns)) words_at(to)[place_among(columns)] = row[0];
  }
  __device__ __forceinline__ static void unpack(const std::byte* from, uint32_t columns, Row& row) {
    row[0] = is_among(columns) ? words_at(from)[place_among(columns)] : 0;
  }

  __device__ __forceinline__ static void store_wrapped(const Row& row, std::byte* area,
                                                       uint32_t words, uint32_t at) {
    words_at(area)[wrapped(words, at)] = row[0];
  }
  __device__ __forceinline__ static void load_wrapped(const std::byte* area, uint32_t words,
                                                      uint32_t at, Row& row) {
    row[0] = words_at(area)[wrapped(words, at)];
  }

  __device__ __forceinline__ static void load(const std::byte* from, uint32_t bytes, Block& block) {
    if (is_whole(from, bytes)) {
      for_words([&](uint32_t row, uint32_t word) { block[row][0] = words_at(from)[word]; });
    } else {
      for_words(
          [&](uint32_t row, uint32_t word) { block[row][0] = load_bytes(from, bytes, word); });
    }
  }
  __device__ __forceinline__ static void store(const Block& block, std::byte* to, uint32_t bytes) {
    if (is_whole(to, bytes)) {
      for_words([&](uint32_t row, uint32_t word) { words_at(to)[word] = block[row][0]; });
    } else {
      for_words([&](uint32_t row, uint32_t word) { store_bytes(to, bytes, word, block[row][0]); });
    }
  }

 private:
  __device__ __forceinline__ static volatile uint32_t* words_at(const std::byte* address) {
    return reinterpret_cast<volatile uint32_t*>(const_cast<std::byte*>(address));
  }
  __device__ __forceinline__ static bool is_among(uint32_t columns) {
    return (columns >> first_column() & 1) != 0;
  }
  __device__ __forceinline__ static uint32_t place_among(uint32_t columns) {
    return __popc(columns & ((1U << first_column()) - 1));
  }
  __device__ __forceinline__ static uint32_t wrapped(uint32_t words, uint32_t at) {
    const uint32_t own = at + first_column();
    return own < words ? own : own - words;
  }
  __device__ __forceinline__ static bool is_whole(const std::byte* values, uint32_t bytes) {
    return bytes == kCodedBlockBytes && is_aligned(values, codec::kWordBytes);
  }

  // Calls `body` with each row's number, and that of this thread's word in it within the block.
  template <class Body>
  __device__ __forceinline__ static void for_words(const Body& body) {
#pragma unroll
    for (uint32_t row = 0; row < codec::kRows; ++row) body(row, row * kWarpSize + first_column());
  }

  // load_bytes() and store_bytes() access word number `word` of a block that ends after `bytes`, or
  // is not aligned: a tensor's tail, or a view at an odd offset.
  __device__ __noinline__ static uint32_t load_bytes(const std::byte* from, uint32_t bytes,
                                                     uint32_t word) {
    const auto* values = reinterpret_cast<const volatile uint8_t*>(from);
    uint32_t bits = 0;
#pragma unroll
    for (uint32_t i = 0, at = word * codec::kWordBytes; i < codec::kWordBytes; ++i, ++at) {
      if (at < bytes) bits |= uint32_t{values[at]} << 8 * i;
    }
    return bits;
  }
  __device__ __noinline__ static void store_bytes(std::byte* to, uint32_t bytes, uint32_t word,
                                                  uint32_t bits) {
#pragma unroll
    for (uint32_t i = 0, at = word * codec::kWordBytes; i < codec::kWordBytes; ++i, ++at) {
      if (at < bytes) to[at] = static_cast<std::byte>(bits >> 8 * i);
    }
  }
};

// Calls `action` with the BlockCodec of each block that falls to this warp, until it returns false.
// Returns whether it never did in any warp.
template <class Tensor, class Action>
__device__ __forceinline__ bool all_blocks(const SliceFormat& format, uint32_t bytes,
                                           const Action& action) {
  bool has_succeeded = true;
#pragma unroll 1
  for (uint32_t index = threadIdx.x / kWarpSize; has_succeeded && index * kCodedBlockBytes < bytes;
       index += blockDim.x / kWarpSize) {
    has_succeeded = action(codec::BlockCodec<WarpTeam, Tensor>(format, bytes, index));
  }
  return sync_worker_unless(!has_succeeded);
}

// Returns the coded size, or zero if the slice does not shrink enough to be worth decoding. `usage`
// is scratch space in shared memory.
template <class Tensor>
__device__ __noinline__ uint32_t encode(SliceFormat format, const std::byte* plain, uint32_t bytes,
                                        std::byte* coded, codec::Usage& usage) {
  if (threadIdx.x == 0) usage = codec::Usage::of_directory(bytes);
  sync_worker();
  const auto add = [&](codec::Usage more) -> codec::Usage {
    const uint32_t before = WarpTeam::first_column() == 0 ? atomicAdd(&usage.tally, more.tally) : 0;
    return {__shfl_sync(~0U, before, 0) + more.tally};
  };
  const bool has_shrunk = all_blocks<Tensor>(
      format, bytes, [&](auto&& block) { return block.encode(plain, coded, add); });
  const uint32_t coded_bytes = has_shrunk ? usage.words() * codec::kWordBytes : 0;
  sync_worker();
  return coded_bytes;
}

// Returns false if `coded` is malformed; it may hold anything.
template <class Tensor>
__device__ __noinline__ bool decode(SliceFormat format, const std::byte* coded, PayloadSize size,
                                    std::byte* plain) {
  return all_blocks<Tensor>(format, size.plain,
                            [&](auto&& block) { return block.decode(coded, size.coded, plain); });
}

// Rounds values as a quantising mode would on their way. Coding them in that mode then loses
// nothing more.
template <class Tensor>
__device__ __noinline__ void quantise_in_place(SliceFormat format, std::byte* values,
                                               uint32_t bytes) {
  all_blocks<Tensor>(format, bytes, [&](auto&& block) {
    block.quantise_in_place(values);
    return true;
  });
}

}  // namespace mycoll::device
