#pragma once

#include <memory>
#include <vector>

#include "backend/operation.h"
#include "backend/work/trace.h"
#include "backend/work/work.h"

namespace mycoll::backend {

// The Work of CPU operations in flight. Their completion callbacks keep it alive, so they finish
// even if the caller drops it.
class CpuWork final : public Work {
 public:
  static c10::intrusive_ptr<CpuWork> start(Group group, const CallInfo& info,
                                           Operations operations);

  CpuWork(Group group, const CallInfo& info, Operations operations);

  void observe(Observer observer) override;
  bool isCompleted() override;
  bool wait(std::chrono::milliseconds timeout) override;
  [[nodiscard]] int sourceRank() const override;
  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  // Milliseconds from submission to completion, so including the wait for earlier calls.
  [[nodiscard]] float getDuration() const override;

 private:
  // Called by the engine as each operation ends. Hands `self` to the CallbackPool, since releasing
  // it may free tensors, which the engine's threads must not do.
  static void end_operation(c10::intrusive_ptr<CpuWork> self, const std::exception_ptr& error);
  void complete(c10::ivalue::Future& future, const std::exception_ptr& error);
  void tell(const Observer& observer) const;

  Operations operations_;
  std::vector<RequestPtr> requests_;
  std::unique_ptr<Trace> trace_;
  Clock::time_point started_ = Clock::now();
  // The members below are guarded by Work::mutex_, as is Work::exception_.
  size_t unfinished_;
  Clock::time_point ended_ = started_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  std::vector<Observer> observers_;
};

}  // namespace mycoll::backend
