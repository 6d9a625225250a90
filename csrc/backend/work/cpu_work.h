#pragma once

#include <memory>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

#include "backend/operation.h"
#include "backend/work/trace.h"
#include "engine/communicator.h"

namespace mycoll::backend {

// CPU operations in flight. They keep it alive, so they finish even if the caller drops it.
class CpuWork final : public c10d::Work {
 public:
  static c10::intrusive_ptr<CpuWork> start(std::shared_ptr<Communicator> communicator,
                                           Operations operations, c10d::OpType type);

  CpuWork(std::shared_ptr<Communicator> communicator, Operations operations, c10d::OpType type);

  bool isCompleted() override;
  bool wait(std::chrono::milliseconds timeout) override;
  [[nodiscard]] int sourceRank() const override;
  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  void abort() override;
  // From the call to its end, so it includes waiting for earlier calls.
  [[nodiscard]] float getDuration() const override;

 private:
  // Takes over `self`, which must not be released on the engine's thread.
  static void end_operation(c10::intrusive_ptr<CpuWork> self, const std::exception_ptr& error);
  void complete(c10::ivalue::Future& future, const std::exception_ptr& error);

  std::shared_ptr<Communicator> communicator_;
  Operations operations_;
  std::vector<RequestPtr> requests_;
  std::unique_ptr<Trace> trace_;
  Clock::time_point started_ = Clock::now();
  // Guarded by mutex_, as is exception_.
  size_t unfinished_;
  Clock::time_point ended_ = started_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace mycoll::backend
