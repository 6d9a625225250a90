#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll::device {

MYCOLL_DEFINE_INTERPRETER(Float16)
MYCOLL_DEFINE_INTERPRETER(Bfloat16)
MYCOLL_DEFINE_INTERPRETER(Float32)
MYCOLL_DEFINE_INTERPRETER(Float64)
MYCOLL_DEFINE_INTERPRETER(Complex32)
MYCOLL_DEFINE_INTERPRETER(Complex64)
MYCOLL_DEFINE_INTERPRETER(Complex128)

const void* float_kernel(Dtype dtype) {
  return kernel_among<false, Dtype::kFloat16, Dtype::kBfloat16, Dtype::kFloat32, Dtype::kFloat64,
                      Dtype::kComplex32, Dtype::kComplex64, Dtype::kComplex128>(dtype);
}

}  // namespace mycoll::device
