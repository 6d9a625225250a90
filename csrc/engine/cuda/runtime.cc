#include "engine/cuda/runtime.h"

#include "os/cuda_api.h"

namespace mycoll {

std::optional<int> current_gpu() {
  int device = 0;
  if (gpu_count() == 0) return std::nullopt;
  cuda::check(cudaGetDevice(&device), "cudaGetDevice");
  return device;
}

int gpu_count() {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaSuccess) return count;
  cudaGetLastError();
  // A driver that is too old gives the same error as none, but has a version.
  int driver_version = 0;
  cudaDriverGetVersion(&driver_version);
  if (driver_version != 0 && result != cudaErrorNoDevice) cuda::check(result, "cudaGetDeviceCount");
  return 0;
}

void enqueue_copy(int device, StreamHandle stream, void* to, const void* from, size_t bytes) {
  const cuda::Context context(device);
  const cuda::Context::Scope scope(context);
  cuda::check(
      cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)),
      "cudaMemcpyAsync");
}

void enqueue_record(int device, StreamHandle stream, void* event) {
  const cuda::Context context(device);
  const cuda::Context::Scope scope(context);
  cuda::check(cudaEventRecord(static_cast<cudaEvent_t>(event), static_cast<cudaStream_t>(stream)),
              "cudaEventRecord");
}

void enqueue_wait(int device, StreamHandle stream, StreamHandle other) {
  const cuda::Context context(device);
  const cuda::Context::Scope scope(context);
  const cuda::Event event = cuda::make_event();
  cuda::check(cudaEventRecord(event.get(), static_cast<cudaStream_t>(other)), "cudaEventRecord");
  cuda::check(cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), event.get()),
              "cudaStreamWaitEvent");
}

}  // namespace mycoll
