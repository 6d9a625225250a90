// The instruction sets that the CPU's kernels are compiled for.
//
// A kernel is written once, as plain loops, and inlined into one entry point per instruction set
// for the compiler to vectorise. Compiling its file several times with different flags instead
// could let the linker pick an AVX-512 copy of some inline function for every processor.
#pragma once

#include <cstdint>
#include <string_view>

// The attributes of a function that may use Simd::kAvx2 or Simd::kAvx512.
#define MYCOLL_AVX2 gnu::target("avx2,f16c,popcnt")
#define MYCOLL_AVX512 gnu::target("avx512f,avx512bw,avx512dq,avx512vl,f16c,popcnt")

namespace mycoll {

// From least to most capable. All give the same bits, the payloads of NaNs in sums apart.
enum class Simd : uint8_t { kPortable, kAvx2, kAvx512 };

// The most capable instruction set that this processor supports.
Simd best_simd();
std::string_view name_of(Simd simd);

}  // namespace mycoll
