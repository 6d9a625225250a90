#include "nccl/operators.h"

#include <array>
#include <cmath>
#include <limits>

#include "kernels/formats.h"
#include "nccl/errors.h"

namespace mycoll::nccl {
namespace {

template <Dtype kDtype>
double read_as(const void* scalar) {
  using Format = FormatOf<kDtype>;
  typename Format::Narrow stored{};
  std::memcpy(&stored, scalar, sizeof(stored));
  const auto wide = Format::widen(stored);
  if constexpr (std::is_integral_v<decltype(wide)>) {
    constexpr long double kMostExact = uint64_t{1} << std::numeric_limits<double>::digits;
    if (std::abs(static_cast<long double>(wide)) > kMostExact) {
      refuse_unsupported("PreMulSum with an integer beyond 2^53 on the host");
    }
  }
  return static_cast<double>(wide);
}

struct Type {
  Dtype dtype;
  double (*read)(const void* scalar);
};

template <Dtype... kDtypes>
constexpr std::array<Type, sizeof...(kDtypes)> types_of() {
  return {Type{kDtypes, read_as<kDtypes>}...};
}

const Type& type_of(int type) {
  using enum Dtype;
  static constexpr auto kTypes =
      types_of<kInt8, kUint8, kInt32, kUint32, kInt64, kUint64, kFloat16, kFloat32, kFloat64,
               kBfloat16, kFloat8E4m3fn, kFloat8E5m2>();
  require(type >= 0 && type < std::ssize(kTypes), "there is no data type ", type);
  return kTypes.at(type);
}

}  // namespace

Dtype dtype_of(int type) { return type_of(type).dtype; }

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
    Comm::PremulSum sum{dtype_of(type), {.op = ReduceOp::kPremulSum, .is_factor_narrow = true}};
    require(scalar != nullptr && (residence == kOnDevice || residence == kOnHost),
            "PreMulSum needs a scalar on the host or on the device");
    if (residence == kOnHost) {
      sum.reduction.factor = type_of(type).read(scalar);
    } else {
      sum.reduction.device_factor = scalar;
    }
    int& result = pointee(op);
    result = comm->add_operator(sum);
  });
}

MYCOLL_EXPORT(Result, RedOpDestroy, int op, Handle handle) {
  return guarded([&] { Comm::of(handle)->remove_operator(op); });
}

}  // namespace mycoll::nccl
