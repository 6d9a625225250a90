#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll::device {

MYCOLL_DEFINE_INTERPRETER(Int8)
MYCOLL_DEFINE_INTERPRETER(Int16)
MYCOLL_DEFINE_INTERPRETER(Int32)
MYCOLL_DEFINE_INTERPRETER(Int64)

const void* signed_kernel(Dtype dtype) {
  return kernel_among<false, Dtype::kInt8, Dtype::kInt16, Dtype::kInt32, Dtype::kInt64>(dtype);
}

}  // namespace mycoll::device
