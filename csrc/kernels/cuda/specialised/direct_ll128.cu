#include "kernels/cuda/entry_points.h"
#include "kernels/cuda/specialised/direct_kernel.cuh"

namespace mycoll {
namespace device {

MYCOLL_DEFINE_DIRECT_KERNELS(Ll128)

}  // namespace device

const void* direct_ll128_kernel(DirectShape shape, Dtype dtype, int ranks) {
  return device::direct_kernel<device::Ll128Cell>(shape, dtype, ranks);
}

}  // namespace mycoll
