#pragma once

#include <vector>

#include "os/cuda_api.h"

namespace mycoll {

// A stream, and the graph capture that it is part of, if any.
struct StreamState {
  explicit StreamState(cudaStream_t stream);

  cudaStream_t stream;
  unsigned long long capture = 0;
};

// Keeps kernels that use the same links in the order in which the host launches them, or replays
// their graphs, whatever the streams.
//
// One event marks the end of the last kernel. A graph waits for it before its first kernel and
// records it after its last, which costs far less than doing both around each.
class StreamOrder {
 public:
  void before_launch(const StreamState& on);
  void after_launch(const StreamState& on);

  [[nodiscard]] bool is_idle() const;

 private:
  struct Capture {
    unsigned long long id = 0;
    cudaStream_t stream = nullptr;
    cudaGraphNode_t record = nullptr;         // Of end_.
    std::vector<cudaGraphNode_t> last_nodes;  // What `record` follows.
  };

  void move_record_behind(cudaStream_t stream);

  cuda::Event end_;
  cudaStream_t last_stream_ = nullptr;
  Capture capture_;           // The latest.
  cuda::Event captured_end_;  // Orders the streams within it.
};

}  // namespace mycoll
