#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll::device {

MYCOLL_DEFINE_CODING_INTERPRETER(Float16)
MYCOLL_DEFINE_CODING_INTERPRETER(Bfloat16)
MYCOLL_DEFINE_CODING_INTERPRETER(Float32)

const void* lossy_coding_kernel(Dtype dtype) {
  return kernel_among<true, Dtype::kFloat16, Dtype::kBfloat16, Dtype::kFloat32>(dtype);
}

}  // namespace mycoll::device
