// Turns jobs into kernel arguments and grids, without any CUDA call.
#pragma once

#include <span>

#include "engine/planner.h"
#include "kernels/launch.h"

namespace mycoll {

// A kernel's grid, and its argument. A block has a row of threads for each of its workers.
struct LaunchShape {
  uint32_t blocks;
  uint32_t workers_per_block;
  uint32_t worker_threads;
  void* argument;
  size_t argument_bytes;
};

struct GridLimits {
  uint32_t blocks;  // Exceeded only if some row would otherwise get no worker.
  uint32_t workers_per_block;
};

// Whether a specialised kernel, if there is one, can run this all_reduce.
bool suits_direct(const Job& all_reduce, const GridLimits& limits);

// Fills in `launch`, whose header needs no more than what does not depend on the job.
LaunchShape build_direct(DirectLaunch& launch, const Job& all_reduce, int rank,
                         std::span<const PeerMemory> peers, const GridLimits& limits);

// What a job takes of the interpreter's argument.
size_t program_bytes_of(const Job& job);

// Writes jobs into the interpreter's argument.
class LaunchBuilder {
 public:
  // `header` needs no more than what does not depend on the jobs.
  LaunchBuilder(const LaunchHeader& header, std::span<const PeerMemory> peers);

  // Throws if the argument is full. Rows are numbered from zero on.
  void add(const Job& job, uint32_t row);
  [[nodiscard]] size_t room() const { return kProgramCapacity - launch_.header.program_bytes; }

  LaunchShape finish(const GridLimits& limits);

 private:
  Launch launch_;
  uint64_t used_lanes_ = 1;
};

}  // namespace mycoll
