#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <thread>

#include "backend/operation.h"
#include "backend/work/completion_hooks.h"

namespace mycoll::backend {

// Hands operations to the communicator, on the right thread or stream. The operations passed
// together must all be on one device, and be either all collectives or all sends and receives.
class Dispatcher {
 public:
  explicit Dispatcher(Group group);

  [[nodiscard]] const Group& group() const { return group_; }
  [[nodiscard]] Communicator& communicator() const { return *group_.communicator; }
  [[nodiscard]] CompletionHooks& completion_hooks() const { return *completion_hooks_; }

  // Gives a call its number, and the group's timeout unless it has its own.
  CallInfo number_call(c10d::OpType type, std::optional<Duration> timeout = std::nullopt);
  // The info for a Work that stands for calls which have their numbers already.
  [[nodiscard]] CallInfo latest_call(c10d::OpType type) const;

  // Validates an operation, resolves overlaps among its tensors and gives it the group's current
  // compression mode, ahead of run() or start(). Throws what the engine would throw for the call.
  void check(Operation& operation) const;

  // Runs CPU operations to their end on this thread, or enqueues CUDA ones on the current stream.
  void run(const CallInfo& info, const Operations& operations);
  // Starts CPU operations in the background, or CUDA ones on a private stream.
  WorkPtr start(const CallInfo& info, Operations operations);
  // The Work of operations that run() has been given.
  [[nodiscard]] WorkPtr work_for_blocking(const CallInfo& info, const Operations& operations) const;

  // Until end_estimate(), this thread's calls are priced by the cost model and not run.
  void begin_estimate();
  // The sum of those calls' expected times.
  Duration end_estimate();
  [[nodiscard]] bool is_estimating() const { return estimator_ == std::this_thread::get_id(); }

  // Whether the group has been given a CUDA collective. All ranks agree on this, unlike on whether
  // they have used CUDA at all.
  [[nodiscard]] bool has_run_cuda_collective() const { return has_run_cuda_collective_; }

  // Enables getDuration() on later CUDA Work, which costs each a pair of timed events.
  void time_cuda_work() { times_cuda_work_ = true; }

  // Blocks until the current stream and the group's CUDA collectives have drained. The GPU is the
  // one that the group uses, else `named`, else the current one.
  void drain_cuda(std::optional<at::Device> named) const;

 private:
  void record_use(const Operations& operations);
  Work::Observer observer_for(const CallInfo& info, const Operations& operations);
  void add_to_estimate(const Operations& operations);

  Group group_;
  std::shared_ptr<CompletionHooks> completion_hooks_;
  std::atomic<uint64_t> collectives_ = 0;
  std::atomic<uint64_t> messages_ = 0;
  std::atomic<std::thread::id> estimator_;
  Duration estimate_{};  // Only the thread `estimator_` uses it.
  std::atomic<bool> times_cuda_work_;
  std::atomic<bool> has_run_cuda_collective_ = false;
};

}  // namespace mycoll::backend
