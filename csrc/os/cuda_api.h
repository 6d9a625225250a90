// Access to CUDA. The runtime is linked statically and the driver is loaded on first use, so the
// library also loads on a machine with no driver.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>
#include <type_traits>

namespace mycoll::cuda {

// Each overload throws an Error that names `call`, unless `result` is success.
void check(cudaError_t result, std::string_view call);
void check(CUresult result, std::string_view call);

#define MYCOLL_DRIVER_FUNCTIONS(X)  \
  X(cuCtxGetCurrent)                \
  X(cuCtxPopCurrent)                \
  X(cuCtxPushCurrent)               \
  X(cuDeviceGetAttribute)           \
  X(cuDeviceGetUuid_v2)             \
  X(cuDevicePrimaryCtxRelease)      \
  X(cuDevicePrimaryCtxRetain)       \
  X(cuGetErrorString)               \
  X(cuInit)                         \
  X(cuLaunchKernelEx)               \
  X(cuMemAddressFree)               \
  X(cuMemAddressReserve)            \
  X(cuMemCreate)                    \
  X(cuMemExportToShareableHandle)   \
  X(cuMemGetAllocationGranularity)  \
  X(cuMemGetHandleForAddressRange)  \
  X(cuMemImportFromShareableHandle) \
  X(cuMemMap)                       \
  X(cuMemRelease)                   \
  X(cuMemSetAccess)                 \
  X(cuMemUnmap)                     \
  X(cuStreamBatchMemOp)

struct Driver {
#define MYCOLL_DECLARE(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses)
  MYCOLL_DRIVER_FUNCTIONS(MYCOLL_DECLARE)
#undef MYCOLL_DECLARE
};

// The driver API's entry points, loaded on first use. Throws if the driver is missing or too old.
const Driver& driver();

// Holds a reference to a device's primary context, the one that PyTorch uses too.
class Context {
 public:
  explicit Context(int device);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  [[nodiscard]] int device() const { return device_; }

  // Makes the context current for a scope. Restoring a device with cudaSetDevice instead would
  // create a context, hundreds of megabytes, on a GPU that this rank never uses.
  class Scope {
   public:
    explicit Scope(const Context& context);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Driver& driver_;
    bool was_current_;
  };

 private:
  const Driver& driver_;
  int device_;
  CUcontext handle_ = nullptr;
};

// Permits allocation and synchronisation on this thread while some stream is being captured.
class OutsideCapture {
 public:
  OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};

using Stream = std::shared_ptr<std::remove_pointer_t<cudaStream_t>>;
using Event = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, Releaser<cudaEventDestroy>>;

// cudaFree and cudaHostUnregister wait for every kernel on the device, also for one that waits for
// this thread, and block all other threads' launches meanwhile. So a DeviceBuffer or a Pinned that
// is destroyed keeps its memory until this is called, with the same context current. That happens
// when a group is destroyed while none of our kernels runs.
void release_unused_memory();

void free_later(void* data);
using DeviceBuffer = std::unique_ptr<void, Releaser<free_later>>;

// Makes a non-blocking stream on the current device. The driver never returns a stream's memory.
Stream make_stream(bool is_high_priority);
// The stream for short set-up work on `device`, which must be current. All groups share it.
Stream set_up_stream(int device);
Event make_event(bool is_timed = false);
// Zeroes device memory on `stream`, and waits for that.
void zero(void* data, size_t bytes, cudaStream_t stream);
DeviceBuffer make_zeroed_buffer(size_t bytes, cudaStream_t stream);
// Times a few copies on `stream`, and returns the best rate in bytes a second.
double copy_rate(void* to, const void* from, size_t bytes, cudaStream_t stream);

// Pins host memory and maps it into the current device, for at least as long as this object lives.
class Pinned {
 public:
  Pinned(std::shared_ptr<void> host, size_t bytes);
  ~Pinned();
  Pinned(Pinned&&) = default;
  Pinned& operator=(Pinned&&) = delete;

  [[nodiscard]] void* on_device() const { return on_device_; }

 private:
  std::shared_ptr<void> host_;
  void* on_device_ = nullptr;
};

}  // namespace mycoll::cuda
