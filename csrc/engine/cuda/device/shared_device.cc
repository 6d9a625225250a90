#include "engine/cuda/device/shared_device.h"

#include <map>
#include <mutex>

#include "base/per_process.h"
#include "net/local/cuda_transports.h"

namespace mycoll {
namespace {

uint32_t multiprocessors_of(int device) {
  int count = 0;
  cuda::check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device),
              "cudaDeviceGetAttribute");
  return count;
}

}  // namespace

SharedDevice& SharedDevice::of(int device) {
  struct Devices {
    std::mutex mutex;
    std::map<int, SharedDevice> by_number;
  };
  auto& devices = per_process<Devices>();
  const std::scoped_lock lock(devices.mutex);
  return devices.by_number.try_emplace(device, device).first->second;
}

// Loads the kernels for groups of every size now. CUDA's lazy loading waits for the GPU to drain,
// which a later group could not do while an earlier one waits for a peer.
SharedDevice::SharedDevice(int device) : context(device), budget(multiprocessors_of(device)) {
  for (int ranks = 2; ranks <= kMostRanksSpecialised; ranks *= 2) {
    const KernelLibrary loaded(ranks, false);
  }
  const Kernel loaded(probe_kernel(), false);
}

void SharedDevice::fill_streams_if_idle() {
  if (streams.is_full()) return;
  const cuda::OutsideCapture outside_capture;
  budget.if_idle([&] { streams.fill(); });
}

}  // namespace mycoll
