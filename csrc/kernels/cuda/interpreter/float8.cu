#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll::device {

MYCOLL_DEFINE_INTERPRETER(Float8E4m3fn)
MYCOLL_DEFINE_INTERPRETER(Float8E4m3fnuz)
MYCOLL_DEFINE_INTERPRETER(Float8E5m2)
MYCOLL_DEFINE_INTERPRETER(Float8E5m2fnuz)

const void* float8_kernel(Dtype dtype) {
  return kernel_among<false, Dtype::kFloat8E4m3fn, Dtype::kFloat8E4m3fnuz, Dtype::kFloat8E5m2,
                      Dtype::kFloat8E5m2fnuz>(dtype);
}

}  // namespace mycoll::device
