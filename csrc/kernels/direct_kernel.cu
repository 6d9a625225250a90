#include "kernels/direct_worker.cuh"

namespace mycoll {
namespace {

template <class Format, uint32_t kPeers, bool kIsTwoShot>
__global__ void __launch_bounds__(kBlockThreads, 1)
    run_direct(const __grid_constant__ DirectLaunch launch) {
  if (device::worker_number() >= launch.header.workers_per_row) return;
  if (!device::DirectWorker<Format, kPeers>(launch).template run<kIsTwoShot>()) {
    device::await_leave_to_end(launch.header);
  }
}

template <class Format, uint32_t kPeers = kMaxDirectPeers>
const void* kernel_for(uint32_t peers, bool is_two_shot) {
  if (peers == kPeers) {
    return reinterpret_cast<const void*>(is_two_shot ? run_direct<Format, kPeers, true>
                                                     : run_direct<Format, kPeers, false>);
  }
  if constexpr (kPeers > 1) return kernel_for<Format, kPeers - 1>(peers, is_two_shot);
  return nullptr;
}

}  // namespace

const void* direct_kernel(Dtype dtype, int ranks, Algorithm algorithm) {
  const bool is_two_shot = algorithm == Algorithm::kTwoShot;
  if (!is_two_shot && algorithm != Algorithm::kOneShot) return nullptr;
  if (dtype == Dtype::kFloat32)
    return kernel_for<FormatOf<Dtype::kFloat32>>(ranks - 1, is_two_shot);
  if (dtype == Dtype::kFloat16)
    return kernel_for<FormatOf<Dtype::kFloat16>>(ranks - 1, is_two_shot);
  if (dtype == Dtype::kBfloat16)
    return kernel_for<FormatOf<Dtype::kBfloat16>>(ranks - 1, is_two_shot);
  return nullptr;
}

}  // namespace mycoll
