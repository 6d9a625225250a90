// Turns jobs into kernel arguments and grids, without any CUDA call.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/layout/launch.h"
#include "engine/planner.h"

namespace mycoll {

// A kernel's grid, and its argument. A block has a row of threads for each of its workers.
struct LaunchConfig {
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

// Adds the job's first lane and its reduction to the header of its links.
LaunchHeader header_for(const Job& job, LaunchHeader header);

// For LaunchHeader::is_timed.
inline bool is_worth_timing(const Call& call) { return call.bytes() >= 4 << 20; }

// Gives each of `lanes` a worker if the limits allow, and notes in `header` how many there are.
LaunchConfig assign_workers(LaunchHeader& header, uint64_t lanes, const GridLimits& limits);

// The most that a job takes of the interpreter's argument.
size_t program_bytes_of(const Job& job);

// Writes jobs into the interpreter's argument, with only the peers and parts that they name.
class LaunchBuilder {
 public:
  explicit LaunchBuilder(size_t capacity = kProgramCapacity)
      : capacity_(std::min(capacity, kProgramCapacity)) {}

  // Starts a kernel. `header` needs no more than what does not depend on the jobs.
  void begin(const LaunchHeader& header);

  // Throws unless the job fits. Rows are numbered from zero on.
  void add(const Job& job, uint32_t row);
  // The bytes left for jobs that bring this many peers.
  [[nodiscard]] size_t room(size_t new_peers) const;

  // `peers` are by rank. The shape is valid until the next begin().
  LaunchConfig finish(std::span<const Peer> peers, const GridLimits& limits);

  // Passes `launch` the shape of one kernel for the job, or of several in turn if its plan is too
  // long for an argument, as in a large group. These then take one pass for each lane at a time.
  // Ranks cut their plans in different places, which is safe as long as every lane has a worker.
  template <class Launcher>
  void launch_alone(const LaunchHeader& header, const Job& job, std::span<const Peer> peers,
                    const GridLimits& limits, const Launcher& launch) {
    begin(header);
    if (PlanCursor next; add_some(job, 0, {0, job.slices}, next))
      return launch(finish(peers, limits));
    for (uint64_t first = 0; first < job.slices; first += job.lanes) {
      PlanCursor next;
      for (bool is_done = false; !is_done;) {
        begin(header);
        is_done = add_some(job, 0, {first, std::min(first + job.lanes, job.slices)}, next);
        if (!is_empty()) launch(finish(peers, limits));
      }
    }
  }

 private:
  struct Passes {
    uint64_t first;
    uint64_t end;
  };

  // A place in a job's plans.
  struct PlanCursor {
    uint32_t channel = 0;
    size_t stage = 0;
    size_t step = 0;
  };

  [[nodiscard]] bool is_empty() const { return launch_.header.rows == 0; }
  // Both take as many steps as fit, and return whether that was all of them.
  bool add_some(const Job& job, uint32_t row, Passes passes, PlanCursor& next);
  bool take_steps(const Job& job, uint64_t first_pass, PlanCursor& next);
  void take_step(const Job& job, std::span<const Operand> stage, Step step, bool opens_stage);
  [[nodiscard]] size_t bytes_taken() const;
  void write_job(const Job& job, uint32_t row, Passes passes, uint32_t first_lane, uint64_t lanes);

  size_t capacity_;
  Launch launch_{};
  std::vector<uint16_t> ranks_;  // Of the kernel's peers.
  uint64_t used_lanes_ = 1;

  // The steps that have been taken for the next job.
  std::vector<uint16_t> parts_;  // Their places in the job's own table.
  std::vector<Stage> stages_;
  std::vector<Step> steps_;
  std::vector<Operand> operands_;
};

}  // namespace mycoll
