#include "os/cuda_api.h"

#include <dlfcn.h>

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "base/per_process.h"

namespace mycoll::cuda {
namespace {

void* find_function(void* library, const char* name) {
  void* function = dlsym(library, name);
  if (function == nullptr) throw Error(concat("the CUDA driver is too old: it lacks ", name));
  return function;
}

Driver load_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) throw Error("no CUDA driver is installed: libcuda.so.1 does not load");
  Driver loaded{};
  // Two levels of macros, so that cuda.h's #defines first rename a function to its current version
  // (such as *_v2), and that name is the one looked up.
#define MYCOLL_QUOTE(name) #name
#define MYCOLL_LOAD(name) \
  loaded.name = reinterpret_cast<decltype(loaded.name)>(find_function(library, MYCOLL_QUOTE(name)));
  MYCOLL_DRIVER_FUNCTIONS(MYCOLL_LOAD)
#undef MYCOLL_LOAD
#undef MYCOLL_QUOTE
  return loaded;
}

std::string advice_for(cudaError_t result) {
  if (result == cudaErrorNoKernelImageForDevice || result == cudaErrorUnsupportedPtxVersion) {
    return "; reinstall mycoll with this GPU's architecture in TORCH_CUDA_ARCH_LIST";
  }
  if (result == cudaErrorInsufficientDriver) {
    return concat("; mycoll was built with CUDA ", CUDART_VERSION / 1000,
                  ", so reinstall it with CUDA_HOME set to a toolkit that this driver supports");
  }
  return "";
}

// The calls that release_unused_memory() has yet to make, by context.
class Releases {
 public:
  void add(std::function<void()> release) {
    const std::scoped_lock lock(mutex_);
    by_context_[current_context()].push_back(std::move(release));
  }
  std::vector<std::function<void()>> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(by_context_[current_context()], {});
  }

 private:
  static CUcontext current_context() {
    CUcontext current = nullptr;
    driver().cuCtxGetCurrent(&current);
    return current;
  }

  std::mutex mutex_;
  std::map<CUcontext, std::vector<std::function<void()>>> by_context_;
};

}  // namespace

void check(cudaError_t result, std::string_view call) {
  if (result == cudaSuccess) return;
  cudaGetLastError();  // Clears the error, which the next launch would otherwise report.
  throw Error(concat(call, " failed: ", cudaGetErrorString(result), advice_for(result)));
}

void check(CUresult result, std::string_view call) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  driver().cuGetErrorString(result, &text);
  throw Error(concat(call, " failed: ", text != nullptr ? text : "unknown error"));
}

const Driver& driver() {
  static const Driver loaded = load_driver();
  return loaded;
}

Context::Context(int device) : driver_(driver()), device_(device) {
  check(driver().cuInit(0), "cuInit");
  check(driver().cuDevicePrimaryCtxRetain(&handle_, device), "cuDevicePrimaryCtxRetain");
}

Context::~Context() { driver_.cuDevicePrimaryCtxRelease(device_); }

Context::Scope::Scope(const Context& context) : driver_(context.driver_) {
  CUcontext current = nullptr;
  was_current_ = driver_.cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == context.handle_;
  if (!was_current_) check(driver_.cuCtxPushCurrent(context.handle_), "cuCtxPushCurrent");
}

Context::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (!was_current_) driver_.cuCtxPopCurrent(&popped);
}

void release_unused_memory() {
  for (const std::function<void()>& release : per_process<Releases>().take()) release();
}

void free_later(void* data) {
  per_process<Releases>().add([data] { cudaFree(data); });
}

Stream make_stream(bool is_high_priority) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, is_high_priority ? -1 : 0),
        "cudaStreamCreate");
  return {stream, cudaStreamDestroy};
}

Stream set_up_stream(int device) {
  struct Streams {
    std::mutex mutex;
    std::map<int, Stream> by_device;
  };
  auto& streams = per_process<Streams>();
  const std::scoped_lock lock(streams.mutex);
  Stream& stream = streams.by_device[device];
  if (!stream) stream = make_stream(false);
  return stream;
}

Event make_event(bool is_timed) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, is_timed ? cudaEventDefault : cudaEventDisableTiming),
        "cudaEventCreate");
  return Event(event);
}

void zero(void* data, size_t bytes, cudaStream_t stream) {
  check(cudaMemsetAsync(data, 0, bytes, stream), "cudaMemsetAsync");
  check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
}

DeviceBuffer make_zeroed_buffer(size_t bytes, cudaStream_t stream) {
  void* data = nullptr;
  check(cudaMalloc(&data, bytes), "cudaMalloc");
  DeviceBuffer buffer(data);
  zero(data, bytes, stream);
  return buffer;
}

double copy_rate(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  constexpr int kTries = 3;
  Duration best = Duration::max();
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const Clock::time_point start = Clock::now();
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
    check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
    best = std::min<Duration>(best, Clock::now() - start);
  }
  return static_cast<double>(bytes) / in_seconds(best);
}

Pinned::Pinned(std::shared_ptr<void> host, size_t bytes) : host_(std::move(host)) {
  check(cudaHostRegister(host_.get(), bytes, cudaHostRegisterMapped), "cudaHostRegister");
  check(cudaHostGetDevicePointer(&on_device_, host_.get(), 0), "cudaHostGetDevicePointer");
}

// NOLINTNEXTLINE(bugprone-exception-escape): the driver has been loaded, or nothing is pinned.
Pinned::~Pinned() {
  if (!host_) return;
  per_process<Releases>().add([host = std::move(host_)] { cudaHostUnregister(host.get()); });
}

}  // namespace mycoll::cuda
