#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll::device {

const void* unsigned_kernel(Dtype dtype) {
  return kernel_among<false, Dtype::kBool, Dtype::kUint8, Dtype::kUint16, Dtype::kUint32,
                      Dtype::kUint64>(dtype);
}

}  // namespace mycoll::device
