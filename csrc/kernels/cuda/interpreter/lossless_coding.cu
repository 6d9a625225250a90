#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll::device {

MYCOLL_DEFINE_CODING_INTERPRETER(Float8E4m3fn)
MYCOLL_DEFINE_CODING_INTERPRETER(Float8E4m3fnuz)
MYCOLL_DEFINE_CODING_INTERPRETER(Float8E5m2)
MYCOLL_DEFINE_CODING_INTERPRETER(Float8E5m2fnuz)
MYCOLL_DEFINE_CODING_INTERPRETER(Float64)
MYCOLL_DEFINE_CODING_INTERPRETER(Complex32)
MYCOLL_DEFINE_CODING_INTERPRETER(Complex64)
MYCOLL_DEFINE_CODING_INTERPRETER(Complex128)

const void* lossless_coding_kernel(Dtype dtype) {
  return kernel_among<true, Dtype::kFloat8E4m3fn, Dtype::kFloat8E4m3fnuz, Dtype::kFloat8E5m2,
                      Dtype::kFloat8E5m2fnuz, Dtype::kFloat64, Dtype::kComplex32, Dtype::kComplex64,
                      Dtype::kComplex128>(dtype);
}

}  // namespace mycoll::device
