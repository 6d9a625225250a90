// Coding of whole slices on a CPU. kernels/codec/codec.h describes the format. Nothing has to be
// aligned, and the processor must support `simd`.
#pragma once

#include <cstddef>
#include <span>

#include "base/layout/coding.h"
#include "kernels/cpu/simd.h"

namespace mycoll {

// Codes `plain`, of at most kMostCodedBytes, into `coded`, which has room for as many bytes.
// Returns the coded size, or zero if the slice does not shrink enough to be worth decoding.
uint32_t encode(const SliceFormat& format, std::span<const std::byte> plain, std::byte* coded,
                Simd simd = best_simd());

// Fills `plain` from a coded slice. Returns false if `coded` is malformed; it may hold anything.
[[nodiscard]] bool decode(const SliceFormat& format, std::span<const std::byte> coded,
                          std::span<std::byte> plain, Simd simd = best_simd());

// Rounds `values` as a quantising mode would on their way. Coding them in that mode then loses
// nothing more.
void quantise_in_place(const SliceFormat& format, std::span<std::byte> values,
                       Simd simd = best_simd());

}  // namespace mycoll
