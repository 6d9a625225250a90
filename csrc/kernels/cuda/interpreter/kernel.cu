#include "kernels/cuda/entry_points.h"
#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll {

const void* interpreter_kernel(Dtype dtype) {
  for (const auto find : {device::float_kernel, device::float8_kernel, device::signed_kernel,
                          device::unsigned_kernel}) {
    if (const void* kernel = find(dtype)) return kernel;
  }
  return reinterpret_cast<const void*>(device::run_jobs<device::NoFormat, false>);
}

const void* coding_interpreter_kernel(Dtype dtype) {
  if (dtype == Dtype::kOpaque)
    return reinterpret_cast<const void*>(device::run_jobs<device::NoFormat, true>);
  const void* kernel = device::lossy_coding_kernel(dtype);
  return kernel != nullptr ? kernel : device::lossless_coding_kernel(dtype);
}

}  // namespace mycoll
