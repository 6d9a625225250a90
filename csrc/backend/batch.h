#pragma once

#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "backend/dispatcher.h"

namespace mycoll::backend {

// The calls between startCoalescing and endCoalescing, and the one Work that is returned for each
// of them and for the whole. The calls are held back so that CUDA sends and receives become one
// kernel, in which none waits behind another. Waiting also starts them, since an exception in
// Python can skip endCoalescing.
class Batch final : public Work {
 public:
  explicit Batch(std::shared_ptr<Dispatcher> dispatcher);

  [[nodiscard]] bool belongs_to_this_thread() const {
    return thread_ == std::this_thread::get_id();
  }

  // Holds the operations back until the next flush().
  void add(Operations operations);
  // Defers the error of an invalid call: the next flush() throws `error` and starts nothing. If the
  // call itself threw, torch would think that coalescing was still on, and silently queue every
  // later collective.
  void refuse(std::exception_ptr error);
  // Starts the operations that are held back, in order.
  void flush();
  // Calls flush(), and hands the observers on to the calls that have been started.
  void close();

  // The observer also waits for the calls that join the batch until it is closed or waited for.
  void observe(Observer observer) override;
  bool isCompleted() override;
  [[nodiscard]] bool isSuccess() const override;
  [[nodiscard]] std::exception_ptr exception() const override;
  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override;
  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  [[nodiscard]] float getDuration() const override;

 private:
  std::vector<WorkPtr> started_works();

  std::shared_ptr<Dispatcher> dispatcher_;
  std::thread::id thread_ = std::this_thread::get_id();
  // The members below are guarded by Work::mutex_.
  Operations held_back_;
  std::exception_ptr refusal_;
  std::vector<WorkPtr> works_;
  bool is_closed_ = false;
  std::vector<Observer> observers_;  // Those that came before close().
};

}  // namespace mycoll::backend
