#include "kernels/cuda/entry_points.h"
#include "kernels/cuda/specialised/dispatch.cuh"
#include "kernels/cuda/specialised/serial_worker.cuh"

namespace mycoll {
namespace device {
namespace {

template <class Format, class Cell>
struct SerialKernel {
  using Argument = SerialLaunch;
  __device__ __forceinline__ static void run(const SerialLaunch& launch) {
    __shared__ SerialLink links[kMaxWorkersPerBlock][kMostSerialLinks];
    SerialWorker<Format, Cell> worker(launch, links[threadIdx.y]);
    await_previous_kernel();
    if (worker_number() < launch.header.workers_per_row && !worker.run())
      await_exit_permission(launch.header);
  }
};

}  // namespace

#define MYCOLL_DEFINE_SERIAL(name, Format)                             \
  MYCOLL_DEFINE_KERNEL(serial_Ll_##name, SerialKernel<Format, LlCell>) \
  MYCOLL_DEFINE_KERNEL(serial_Ll128_##name, SerialKernel<Format, Ll128Cell>)
MYCOLL_DEFINE_SERIAL(Opaque, void)
MYCOLL_DEFINE_SERIAL(Float32, FormatOf<Dtype::kFloat32>)
MYCOLL_DEFINE_SERIAL(Float16, FormatOf<Dtype::kFloat16>)
MYCOLL_DEFINE_SERIAL(Bfloat16, FormatOf<Dtype::kBfloat16>)

namespace {

template <class Cell>
const void* serial_kernel(Dtype dtype) {
  if (dtype == Dtype::kOpaque) return entry_point<SerialKernel<void, Cell>>();
  return by_format(dtype,
                   [](auto format) { return entry_point<SerialKernel<decltype(format), Cell>>(); });
}

}  // namespace
}  // namespace device

const void* serial_kernel(Protocol protocol, Dtype dtype) {
  return protocol == Protocol::kLl128 ? device::serial_kernel<device::Ll128Cell>(dtype)
                                      : device::serial_kernel<device::LlCell>(dtype);
}

}  // namespace mycoll
