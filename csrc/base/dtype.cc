#include "base/dtype.h"

#include <array>

namespace mycoll {
namespace {

enum class Family : uint8_t { kBool, kInteger, kReal, kComplex, kOpaque };

struct Traits {
  std::string_view name;
  Family family;
  uint8_t size;
  uint8_t wide_size;
};

constexpr std::array<Traits, kDtypeCount> kTraits{{
    {"bool", Family::kBool, 1, 1},
    {"int8", Family::kInteger, 1, 4},
    {"uint8", Family::kInteger, 1, 4},
    {"int16", Family::kInteger, 2, 4},
    {"uint16", Family::kInteger, 2, 4},
    {"int32", Family::kInteger, 4, 8},
    {"uint32", Family::kInteger, 4, 8},
    {"int64", Family::kInteger, 8, 8},
    {"uint64", Family::kInteger, 8, 8},
    {"float8_e4m3fn", Family::kReal, 1, 4},
    {"float8_e4m3fnuz", Family::kReal, 1, 4},
    {"float8_e5m2", Family::kReal, 1, 4},
    {"float8_e5m2fnuz", Family::kReal, 1, 4},
    {"float16", Family::kReal, 2, 4},
    {"bfloat16", Family::kReal, 2, 4},
    {"float32", Family::kReal, 4, 4},
    {"float64", Family::kReal, 8, 8},
    {"complex32", Family::kComplex, 4, 8},
    {"complex64", Family::kComplex, 8, 8},
    {"complex128", Family::kComplex, 16, 16},
    {"bytes", Family::kOpaque, 1, 1},
}};

const Traits& traits_of(Dtype dtype) { return kTraits.at(static_cast<size_t>(dtype)); }

}  // namespace

std::string_view name_of(Dtype dtype) { return traits_of(dtype).name; }

std::string_view name_of(ReduceOp op) {
  constexpr std::array<std::string_view, kReduceOpCount> kNames{
      "none", "SUM", "AVG", "PREMUL_SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"};
  return kNames.at(static_cast<size_t>(op));
}

size_t size_of(Dtype dtype) { return traits_of(dtype).size; }

size_t wide_size_of(Dtype dtype) { return traits_of(dtype).wide_size; }

bool is_defined_on(ReduceOp op, Dtype dtype) {
  const Family family = traits_of(dtype).family;
  if (family == Family::kOpaque) return false;
  switch (op) {
    case ReduceOp::kSum:
    case ReduceOp::kProduct:
      return true;
    case ReduceOp::kAvg:
      return family != Family::kBool;
    case ReduceOp::kPremulSum:
      return family == Family::kReal || family == Family::kComplex;
    case ReduceOp::kMin:
    case ReduceOp::kMax:
      return family != Family::kComplex;
    case ReduceOp::kBitAnd:
    case ReduceOp::kBitOr:
    case ReduceOp::kBitXor:
      return family == Family::kBool || family == Family::kInteger;
    case ReduceOp::kNone:
      break;
  }
  return false;
}

}  // namespace mycoll
