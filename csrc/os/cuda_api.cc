#include "os/cuda_api.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "base/clock.h"
#include "base/error.h"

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

Stream set_up_stream(int device) {
  static std::mutex mutex;
  static std::map<int, Stream::weak_type> by_device;
  const std::scoped_lock lock(mutex);
  Stream shared = by_device[device].lock();
  if (shared) return shared;
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  by_device[device] = shared = Stream(stream, cudaStreamDestroy);
  return shared;
}

Event make_event(bool is_timed) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, is_timed ? cudaEventDefault : cudaEventDisableTiming),
        "cudaEventCreate");
  return Event(event);
}

DeviceBuffer make_zeroed_buffer(size_t bytes, cudaStream_t stream) {
  void* data = nullptr;
  check(cudaMalloc(&data, bytes), "cudaMalloc");
  DeviceBuffer buffer(data);
  check(cudaMemsetAsync(data, 0, bytes, stream), "cudaMemsetAsync");
  check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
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

Pinned::Pinned(void* host, size_t bytes) {
  check(cudaHostRegister(host, bytes, cudaHostRegisterMapped), "cudaHostRegister");
  host_.reset(host);
  check(cudaHostGetDevicePointer(&on_device_, host, 0), "cudaHostGetDevicePointer");
}

}  // namespace mycoll::cuda
