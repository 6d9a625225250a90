#include "kernels/cuda/entry_points.h"
#include "kernels/cuda/specialised/direct_kernel.cuh"

namespace mycoll {
namespace device {

MYCOLL_DEFINE_DIRECT_KERNELS(Ll)

}  // namespace device

const void* direct_ll_kernel(DirectShape shape, Dtype dtype, int ranks) {
  return device::direct_kernel<device::LlCell>(shape, dtype, ranks);
}

}  // namespace mycoll
