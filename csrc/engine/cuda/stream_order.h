#pragma once

#include <optional>
#include <vector>

#include "engine/cuda/device/sm_budget.h"
#include "os/cuda_api.h"

namespace mycoll {

// A stream, and the graph capture that it is part of, if any.
struct StreamState {
  explicit StreamState(cudaStream_t stream);

  cudaStream_t stream;
  // Set unless the stream is being captured. Handles do not tell streams apart: they are reused,
  // and cudaStreamPerThread is the same in every thread.
  unsigned long long id = 0;
  unsigned long long capture = 0;  // The capture's id, or zero if the stream is not being captured.
};

// Keeps kernels that use the same links in the order in which the host launches them, or replays
// their graphs, whatever the streams.
//
// One event marks the end of the last kernel. A graph waits for that event before its first kernel
// and records it after its last, which costs far less than doing both around each kernel.
class StreamOrder {
 public:
  explicit StreamOrder(SmBudget& budget) : claim_(budget, [this] { return is_idle(); }) {}

  // The SMs that these kernels hold.
  [[nodiscard]] SmBudget::Claim* claim() { return &claim_; }

  // Makes the next work on the stream wait for the earlier launches.
  void before_launch(const StreamState& on);
  // Marks the end of the work that was enqueued since before_launch().
  void after_launch(const StreamState& on);

  // Whether the last launch or graph replay has ended. Any thread may ask.
  [[nodiscard]] bool is_idle() const;

 private:
  struct Capture {
    unsigned long long id = 0;
    cudaStream_t stream = nullptr;
    cudaGraphNode_t record = nullptr;         // The graph's node that records `end_`.
    std::vector<cudaGraphNode_t> last_nodes;  // The nodes that `record` depends on.
  };

  // Makes the graph record `end_` after the work that `stream` has captured so far.
  void move_record_behind(cudaStream_t stream);

  cuda::Event end_ = cuda::make_event();
  std::optional<unsigned long long> last_stream_;  // Of the last launch that was not captured.
  Capture capture_;                                // The latest capture that had a launch.
  cuda::Event captured_end_;  // Orders launches on different streams within that capture.
  SmBudget::Claim claim_;  // Last, so that no other thread asks for `end_` once that is destroyed.
};

}  // namespace mycoll
