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

// Sends operations to the right executor and stream. Those of one call are all on one device, and
// either all collectives or all messages.
class Dispatcher {
 public:
  explicit Dispatcher(std::shared_ptr<Communicator> communicator);

  [[nodiscard]] Communicator& communicator() const { return *communicator_; }

  // Readies an operation for the calls below, or throws what the engine would.
  void check(Operation& operation) const;

  // On this thread or on the current stream.
  void run(const Operations& operations);
  // In the background or on a private stream.
  WorkPtr start(Operations operations, c10d::OpType type);

  // All ranks agree on this, unlike on whether they have used CUDA at all.
  [[nodiscard]] bool has_run_cuda_collective() const { return has_run_cuda_collective_; }

  // Lets later CUDA Work tell its duration, which costs each a timed pair of events.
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
