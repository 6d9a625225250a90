#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll::device {

const void* float_kernel(Dtype dtype) {
  return kernel_among<false, Dtype::kFloat16, Dtype::kBfloat16, Dtype::kFloat32, Dtype::kFloat64,
                      Dtype::kComplex32, Dtype::kComplex64, Dtype::kComplex128>(dtype);
}

}  // namespace mycoll::device
