#pragma once

#include <span>

#include "engine/planner.h"
#include "kernels/launch.h"

namespace mycoll {

// Writes jobs into a kernel's argument and works out its grid. It makes no CUDA call.
class LaunchBuilder {
 public:
  struct Shape {
    uint32_t blocks;
    uint32_t workers_per_block;
    uint32_t worker_threads;
  };

  // `header` needs no more than what does not depend on the jobs.
  LaunchBuilder(const LaunchHeader& header, std::span<const PeerMemory> peers);

  // Returns false, and adds nothing, if the argument is full. Rows are numbered from zero on.
  bool add(const Job& job, uint32_t row);

  // Uses at most `max_blocks`, unless that leaves some row without a worker.
  Shape finish(uint32_t max_blocks, uint32_t max_workers_per_block);

  [[nodiscard]] Launch& launch() { return launch_; }
  [[nodiscard]] size_t bytes() const { return sizeof(LaunchHeader) + launch_.header.program_bytes; }

 private:
  Launch launch_;
  uint64_t most_slices_ = 1;
};

}  // namespace mycoll
