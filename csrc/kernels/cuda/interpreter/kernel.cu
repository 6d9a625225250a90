#include "kernels/cuda/entry_points.h"
#include "kernels/cuda/interpreter/kernel.cuh"

namespace mycoll {

const void* interpreter_kernel(Dtype dtype) {
  for (const auto find : {device::float_kernel, device::float8_kernel, device::signed_kernel,
                          device::unsigned_kernel}) {
    if (const void* kernel = find(dtype)) return kernel;
  }
  return reinterpret_cast<const void*>(device::run_jobs<device::NoFormat>);
}

}  // namespace mycoll
