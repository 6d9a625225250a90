#include <utility>

#include "base/error.h"
#include "engine/cuda/completions.h"
#include "engine/cuda/stream_order.h"

namespace mycoll {
namespace {

// Every CUDA call here needs the device's context: on a thread that has none, the runtime would
// create one on GPU 0.
class CudaEvent final : public StreamEvent {
 public:
  explicit CudaEvent(int device) : context_(device) {}
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  ~CudaEvent() override {
    try {
      const cuda::Context::Scope scope(context_);
      const cuda::OutsideCapture outside_capture;
      event_.reset();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the driver has shut down already.
    }
  }

  // Returns false, having recorded nothing, if the stream is being captured.
  bool record(cudaStream_t stream, bool is_timed) {
    const cuda::Context::Scope scope(context_);
    if (StreamState(stream).capture != 0) return false;
    event_ = cuda::make_event(is_timed);
    cuda::check(cudaEventRecord(event_.get(), stream), "cudaEventRecord");
    return true;
  }

  [[nodiscard]] bool is_reached() const override {
    const cuda::Context::Scope scope(context_);
    const cuda::OutsideCapture outside_capture;
    const cudaError_t state = cudaEventQuery(event_.get());
    if (state == cudaErrorNotReady) return false;
    cuda::check(state, "a CUDA kernel");
    return true;
  }

  [[nodiscard]] Duration time_since(const StreamEvent& earlier) const override {
    const cuda::Context::Scope scope(context_);
    const cuda::OutsideCapture outside_capture;
    float milliseconds = 0;
    cuda::check(
        cudaEventElapsedTime(&milliseconds, dynamic_cast<const CudaEvent&>(earlier).event_.get(),
                             event_.get()),
        "cudaEventElapsedTime");
    return std::chrono::round<Duration>(std::chrono::duration<float, std::milli>(milliseconds));
  }

 private:
  cuda::Context context_;
  cuda::Event event_;
};

}  // namespace

std::unique_ptr<StreamEvent> record_event(int device, StreamHandle stream, bool is_timed) {
  auto event = std::make_unique<CudaEvent>(device);
  return event->record(static_cast<cudaStream_t>(stream), is_timed) ? std::move(event) : nullptr;
}

}  // namespace mycoll
