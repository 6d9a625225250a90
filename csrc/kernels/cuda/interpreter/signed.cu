#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll::device {

const void* signed_kernel(Dtype dtype) {
  return kernel_among<false, Dtype::kInt8, Dtype::kInt16, Dtype::kInt32, Dtype::kInt64>(dtype);
}

}  // namespace mycoll::device
