#pragma once

#include <c10/core/Stream.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "backend/operation.h"
#include "engine/communicator.h"

namespace mycoll::backend {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

// Hands operations to the communicator, on the right thread or stream. The operations passed
// together must all be on one device, and be either all collectives or all sends and receives.
class Dispatcher {
 public:
  explicit Dispatcher(std::shared_ptr<Communicator> communicator);

  [[nodiscard]] Communicator& communicator() const { return *communicator_; }

  // Validates an operation, resolves overlaps among its tensors and gives it the group's current
  // compression mode, ahead of run() or start(). Throws what the engine would throw for the call.
  void check(Operation& operation) const;

  // Runs CPU operations to their end on this thread, or enqueues CUDA ones on the current stream.
  void run(const Operations& operations);
  // Starts CPU operations in the background, or CUDA ones on a private stream.
  WorkPtr start(Operations operations, c10d::OpType type);

  // Whether the group has been given a CUDA collective. All ranks agree on this, unlike on whether
  // they have used CUDA at all.
  [[nodiscard]] bool has_run_cuda_collective() const { return has_run_cuda_collective_; }

  // Enables getDuration() on later CUDA Work, which costs each a pair of timed events.
  void time_cuda_work() { times_cuda_work_ = true; }

  // Blocks until the current stream and the group's CUDA collectives have drained. The GPU is the
  // one that the group uses, else `named`, else the current one.
  void drain_cuda(std::optional<at::Device> named);

 private:
  void record_use(const Operations& operations);
  c10::Stream private_stream(const Operations& operations);

  std::shared_ptr<Communicator> communicator_;
  std::atomic<bool> times_cuda_work_;
  std::atomic<bool> has_run_cuda_collective_ = false;
  std::mutex mutex_;
  std::map<int64_t, c10::Stream> streams_;
};

}  // namespace mycoll::backend
