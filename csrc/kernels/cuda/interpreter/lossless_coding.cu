#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll::device {

const void* lossless_coding_kernel(Dtype dtype) {
  return kernel_among<true, Dtype::kFloat8E4m3fn, Dtype::kFloat8E4m3fnuz, Dtype::kFloat8E5m2,
                      Dtype::kFloat8E5m2fnuz, Dtype::kFloat64, Dtype::kComplex32, Dtype::kComplex64,
                      Dtype::kComplex128>(dtype);
}

}  // namespace mycoll::device
