#pragma once

#include <functional>
#include <memory>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "backend/work/abort_hooks.h"
#include "engine/communicator.h"

namespace mycoll::backend {

// A group, as the adapter's classes share it.
struct Group {
  std::shared_ptr<Communicator> communicator;
  std::shared_ptr<AbortHooks> abort_hooks;

  // To be called, without the GIL, before a call's error is raised to the program.
  void prepare_to_raise() const;
};

// What a Work says about the call that it stands for.
struct CallInfo {
  c10d::OpType type;
  uint64_t number;  // Among the group's collectives, or among its sends and receives.
  Duration timeout;
};

// The base of all our kinds of Work.
class Work : public c10d::Work {
 public:
  // Learns how a call has ended, and how long it took. It may block, and take the GIL.
  using Observer = std::function<void(c10d::WorkResult result, Duration took)>;

  Work(Group group, const CallInfo& info);

  // Runs `observer` once the call has ended: on a callback thread or, if it has, perhaps at once.
  // Unlike a future of the call's tensors, this does not count as waiting for the call.
  virtual void observe(Observer observer) = 0;

  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() final;
  [[nodiscard]] uint64_t getSequencenumber() const final { return info_.number; }
  void abort() final { communicator().abort(); }

  // These override virtuals that only newer versions of torch have.
  // NOLINTBEGIN(modernize-use-override, clang-diagnostic-inconsistent-missing-override)
  [[nodiscard]] bool hasFutureResult() const { return true; }
  [[nodiscard]] std::chrono::milliseconds getTimeout() const {
    return std::chrono::ceil<std::chrono::milliseconds>(info_.timeout);
  }
  // NOLINTEND(modernize-use-override, clang-diagnostic-inconsistent-missing-override)

 protected:
  [[nodiscard]] const Group& group() const { return group_; }
  [[nodiscard]] Communicator& communicator() const { return *group_.communicator; }

 private:
  Group group_;
  CallInfo info_;
  std::mutex result_mutex_;
  c10::intrusive_ptr<c10::ivalue::Future> result_;
};

using WorkPtr = c10::intrusive_ptr<Work>;

// The result of a call that the group's failure has ended. May wait for the group's report.
c10d::WorkResult result_of_failure(const Communicator& communicator);

// Adapts an observer for the engine, whose own threads must not run it. Null if `observer` is.
CudaCompletions::Completion on_callback_thread(const Group& group, Work::Observer observer);

}  // namespace mycoll::backend
