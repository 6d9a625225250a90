#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll::device {

const void* lossy_coding_kernel(Dtype dtype) {
  return kernel_among<true, Dtype::kFloat16, Dtype::kBfloat16, Dtype::kFloat32>(dtype);
}

}  // namespace mycoll::device
