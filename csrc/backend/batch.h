#pragma once

#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "backend/dispatcher.h"

namespace mycoll::backend {

// The calls between startCoalescing and endCoalescing, and the Work that stands for each and all
// of them. They are held back so that CUDA messages become one kernel, in which none waits behind
// another. Waiting also starts them, since an exception in Python can skip endCoalescing.
class Batch final : public c10d::Work {
 public:
  explicit Batch(std::shared_ptr<Dispatcher> dispatcher);

  [[nodiscard]] bool belongs_to_this_thread() const {
    return thread_ == std::this_thread::get_id();
  }

  void add(Operations operations);
  // The next flush() throws `error` and starts nothing. If the refused call itself threw, torch
  // would think the bracket still open, and silently queue every later collective.
  void refuse(std::exception_ptr error);
  void flush();

  bool isCompleted() override;
  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override;
  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  void abort() override;
  [[nodiscard]] float getDuration() const override;

 private:
  std::vector<WorkPtr> started_works();

  std::shared_ptr<Dispatcher> dispatcher_;
  std::thread::id thread_ = std::this_thread::get_id();
  // Guarded by mutex_.
  Operations held_back_;
  std::exception_ptr refusal_;
  std::vector<WorkPtr> works_;
};

}  // namespace mycoll::backend
