// Element types and the reductions defined on them. The enumerators' values are on the wire.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace mycoll {

enum class Dtype : uint8_t {
  kBool,
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat8E4m3fn,
  kFloat8E4m3fnuz,
  kFloat8E5m2,
  kFloat8E5m2fnuz,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kComplex32,
  kComplex64,
  kComplex128,
  kOpaque,  // Any other type: it can be moved, as bytes, but not reduced.
};
inline constexpr int kDtypeCount = static_cast<int>(Dtype::kOpaque) + 1;

enum class ReduceOp : uint8_t {
  kNone,
  kSum,
  kAvg,
  kPremulSum,
  kProduct,
  kMin,
  kMax,
  kBitAnd,
  kBitOr,
  kBitXor,
};
inline constexpr int kReduceOpCount = static_cast<int>(ReduceOp::kBitXor) + 1;

std::string_view name_of(Dtype dtype);
std::string_view name_of(ReduceOp op);

size_t size_of(Dtype dtype);

// The size in bytes of the wide type of `dtype`: the type in which it is accumulated, such as
// float32 for bfloat16.
size_t wide_size_of(Dtype dtype);

bool is_defined_on(ReduceOp op, Dtype dtype);

}  // namespace mycoll
