#include "kernels/fused_kernel.cuh"

namespace mycoll::device {

Kernels unsigned_kernels(Dtype dtype) {
  return kernels_among<Dtype::kBool, Dtype::kUint8, Dtype::kUint16, Dtype::kUint32, Dtype::kUint64>(
      dtype);
}

}  // namespace mycoll::device
