#pragma once

#include <c10/core/Stream.h>

#include <optional>
#include <utility>
#include <vector>

#include "backend/work/work.h"

namespace mycoll::backend {

// The Work of a call for which the caller has nothing left to wait: a CPU call that has ended, or a
// CUDA call that is in the caller's own stream.
class BlockingWork : public Work {
 public:
  // `stream` is that of a CUDA call.
  BlockingWork(Group group, const CallInfo& info, std::vector<at::Tensor> results,
               std::optional<c10::Stream> stream)
      : Work(std::move(group), info), results_(std::move(results)), stream_(stream) {
    finish();
  }

  void observe(Observer observer) override {
    if (!stream_) return observer(c10d::WorkResult::SUCCESS, Duration::zero());
    communicator().when_done(stream_->device_index(), stream_->native_handle(),
                             on_callback_thread(group(), std::move(observer)));
  }

  std::vector<at::Tensor> result() override { return results_; }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(results_);
    return future;
  }

 private:
  std::vector<at::Tensor> results_;
  std::optional<c10::Stream> stream_;
};

}  // namespace mycoll::backend
