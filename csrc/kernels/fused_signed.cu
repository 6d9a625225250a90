#include "kernels/fused_kernel.cuh"

namespace mycoll::device {

Kernels signed_kernels(Dtype dtype) {
  return kernels_among<Dtype::kInt8, Dtype::kInt16, Dtype::kInt32, Dtype::kInt64>(dtype);
}

}  // namespace mycoll::device
