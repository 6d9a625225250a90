#include "nccl/operators.h"

#include <array>

#include "kernels/formats.h"
#include "nccl/errors.h"

namespace mycoll::nccl {
namespace {

template <Dtype kDtype>
double read_as(const void* scalar) {
  using Format = FormatOf<kDtype>;
  typename Format::Narrow stored{};
  std::memcpy(&stored, scalar, sizeof(stored));
  return Format::widen(stored);
}

double read_scalar(const void* scalar, Dtype dtype) {
  switch (dtype) {
      // clang-format off
    case Dtype::kFloat8E4m3fn: return read_as<Dtype::kFloat8E4m3fn>(scalar);
    case Dtype::kFloat8E5m2:   return read_as<Dtype::kFloat8E5m2>(scalar);
    case Dtype::kFloat16:      return read_as<Dtype::kFloat16>(scalar);
    case Dtype::kBfloat16:     return read_as<Dtype::kBfloat16>(scalar);
    case Dtype::kFloat32:      return read_as<Dtype::kFloat32>(scalar);
    default:                   return read_as<Dtype::kFloat64>(scalar);
      // clang-format on
  }
}

}  // namespace

Dtype dtype_of(int type) {
  using enum Dtype;
  constexpr std::array kTypes{kInt8,    kUint8,   kInt32,   kUint32,   kInt64,        kUint64,
                              kFloat16, kFloat32, kFloat64, kBfloat16, kFloat8E4m3fn, kFloat8E5m2};
  require(type >= 0 && type < std::ssize(kTypes), "there is no data type ", type);
  return kTypes.at(type);
}

Reduction reduction_of(int op, Dtype dtype, const Comm& comm) {
  using enum ReduceOp;
  constexpr std::array<ReduceOp, kBuiltInOps> kOps{kSum, kProduct, kMax, kMin, kAvg};
  if (op >= 0 && op < kBuiltInOps) return {kOps.at(op)};
  const Comm::PremulSum sum = comm.operator_of(op);
  require(sum.dtype == dtype, "operator ", op, " was made for ", name_of(sum.dtype), ", not for ",
          name_of(dtype));
  return sum.reduction;
}

MYCOLL_EXPORT(Result, RedOpCreatePreMulSum, int* op, const void* scalar, int type, int residence,
              Handle handle) {
  return guarded([&] {
    constexpr int kOnDevice = 0;
    constexpr int kOnHost = 1;
    const std::shared_ptr<Comm> comm = Comm::of(handle);
    Comm::PremulSum sum{dtype_of(type), {ReduceOp::kPremulSum}};
    require(scalar != nullptr && (residence == kOnDevice || residence == kOnHost),
            "PreMulSum needs a scalar on the host or on the device");
    if (!is_floating(sum.dtype)) refuse_unsupported("PreMulSum of integers");
    if (residence == kOnHost) {
      sum.reduction.factor = read_scalar(scalar, sum.dtype);
    } else if (size_of(sum.dtype) >= sizeof(float)) {
      sum.reduction.device_factor = scalar;
    } else {
      refuse_unsupported("PreMulSum with a 16- or 8-bit scalar on the device");
    }
    int& result = pointee(op);
    result = comm->add_operator(sum);
  });
}

MYCOLL_EXPORT(Result, RedOpDestroy, int op, Handle handle) {
  return guarded([&] { Comm::of(handle)->remove_operator(op); });
}

}  // namespace mycoll::nccl
