#include "kernels/fused_kernel.cuh"

namespace mycoll {

Kernels fused_kernels(Dtype dtype) {
  for (const auto find : {device::float_kernels, device::float8_kernels, device::signed_kernels,
                          device::unsigned_kernels}) {
    if (const Kernels found = find(dtype); found.interpreter != nullptr) return found;
  }
  return {reinterpret_cast<const void*>(device::run_jobs<device::NoFormat>), nullptr};
}

}  // namespace mycoll
