#pragma once

#include "base/cuda_api.h"

namespace mycoll {

// A stream, and the graph capture that it is part of, if any.
struct StreamState {
  explicit StreamState(cudaStream_t stream) : stream(stream) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cuda::check(cudaStreamGetCaptureInfo(stream, &status, &capture), "cudaStreamGetCaptureInfo");
    if (status == cudaStreamCaptureStatusNone) capture = 0;
  }

  cudaStream_t stream;
  unsigned long long capture = 0;
};

// Keeps kernels that use the same links in order, even when they go to different streams. Events
// cannot cross the edge of a capture, so a graph's kernels are only ordered among themselves.
class StreamOrder {
 public:
  void before_launch(const StreamState& on) {
    const Last& last = last_for(on);
    if (!last.event || last.capture != on.capture || last.stream == on.stream) return;
    cuda::check(cudaStreamWaitEvent(on.stream, last.event.get()), "cudaStreamWaitEvent");
  }

  void after_launch(const StreamState& on) {
    Last& last = last_for(on);
    if (!last.event) last.event = cuda::make_event();
    cuda::check(cudaEventRecord(last.event.get(), on.stream), "cudaEventRecord");
    last.stream = on.stream;
    last.capture = on.capture;
  }

  [[nodiscard]] bool is_idle() const {
    return !eager_.event || cudaEventQuery(eager_.event.get()) != cudaErrorNotReady;
  }

 private:
  struct Last {
    cuda::Event event;
    cudaStream_t stream = nullptr;
    unsigned long long capture = 0;
  };

  Last& last_for(const StreamState& on) { return on.capture == 0 ? eager_ : captured_; }

  Last eager_;
  Last captured_;
};

}  // namespace mycoll
