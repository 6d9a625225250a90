#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll::device {

MYCOLL_DEFINE_INTERPRETER(Bool)
MYCOLL_DEFINE_INTERPRETER(Uint8)
MYCOLL_DEFINE_INTERPRETER(Uint16)
MYCOLL_DEFINE_INTERPRETER(Uint32)
MYCOLL_DEFINE_INTERPRETER(Uint64)

const void* unsigned_kernel(Dtype dtype) {
  return kernel_among<false, Dtype::kBool, Dtype::kUint8, Dtype::kUint16, Dtype::kUint32,
                      Dtype::kUint64>(dtype);
}

}  // namespace mycoll::device
