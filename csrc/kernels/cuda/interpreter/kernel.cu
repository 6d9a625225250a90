#include "kernels/cuda/entry_points.h"
#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll {
namespace device {

MYCOLL_DEFINE_INTERPRETER(Opaque)
MYCOLL_DEFINE_CODING_INTERPRETER(Opaque)

}  // namespace device

const void* interpreter_kernel(Dtype dtype) {
  for (const auto find : {device::float_kernel, device::float8_kernel, device::signed_kernel,
                          device::unsigned_kernel}) {
    if (const void* kernel = find(dtype)) return kernel;
  }
  return device::kernel_among<false, Dtype::kOpaque>(dtype);
}

const void* coding_interpreter_kernel(Dtype dtype) {
  if (dtype == Dtype::kOpaque) return device::kernel_among<true, Dtype::kOpaque>(dtype);
  const void* kernel = device::lossy_coding_kernel(dtype);
  return kernel != nullptr ? kernel : device::lossless_coding_kernel(dtype);
}

}  // namespace mycoll
