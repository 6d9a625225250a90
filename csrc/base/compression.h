// The compression modes, and which calls they apply to.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/collective.h"
#include "base/dtype.h"
#include "base/portable.h"

namespace mycoll {

// The enumerators' values are on the wire.
enum class Compression : uint8_t {
  kAuto,  // Lossless, on links that are slow enough to gain by it.
  kOff,
  kLossless,  // Lossless, on every link that can carry coded slices.
  kNarrow,    // Partials cross the network rounded to the tensor's own type.
  kInt8,      // Values cross the network as small integers with a shared scale.
  kInt4,
};
inline constexpr std::array kCompressions{Compression::kAuto,     Compression::kOff,
                                          Compression::kLossless, Compression::kNarrow,
                                          Compression::kInt8,     Compression::kInt4};

constexpr std::string_view name_of(Compression mode) {
  constexpr std::array<std::string_view, kCompressions.size()> kNames{"auto",   "off",  "lossless",
                                                                      "narrow", "int8", "int4"};
  return kNames.at(static_cast<size_t>(mode));
}

MYCOLL_HOST_DEVICE constexpr bool is_lossy(Compression mode) {
  return mode >= Compression::kNarrow;
}
MYCOLL_HOST_DEVICE constexpr bool quantises(Compression mode) { return mode >= Compression::kInt8; }

// What ranks must agree on about a mode. The lossless modes all count as kAuto: they have the same
// plans and results, and a receiver decodes whatever comes.
constexpr Compression agreed_form_of(Compression mode) {
  return is_lossy(mode) ? mode : Compression::kAuto;
}

// Whether the dtype's elements are floats, or pairs of floats. Only those are ever coded.
MYCOLL_HOST_DEVICE constexpr bool is_floating(Dtype dtype) {
  return dtype >= Dtype::kFloat8E4m3fn && dtype <= Dtype::kComplex128;
}

// The mode in which a call runs if its group's is `mode`. `bytes` is the size of its whole input.
constexpr Compression compression_for(Compression mode, Collective collective, Dtype dtype,
                                      ReduceOp op, uint64_t bytes) {
  // Smaller calls gain little time, and often hold losses, norms or counts.
  constexpr uint64_t kLossyFrom = 64 << 10;
  if (!is_floating(dtype)) return Compression::kOff;
  const bool may_lose =
      (collective == Collective::kAllReduce || collective == Collective::kReduceScatter) &&
      (dtype == Dtype::kFloat16 || dtype == Dtype::kBfloat16 || dtype == Dtype::kFloat32) &&
      (op == ReduceOp::kSum || op == ReduceOp::kAvg) && bytes >= kLossyFrom;
  return is_lossy(mode) && !may_lose ? Compression::kAuto : mode;
}

}  // namespace mycoll
