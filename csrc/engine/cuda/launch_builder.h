// Turns jobs into kernel arguments and grids, without any CUDA call.
#pragma once

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "base/layout/launch.h"
#include "base/settings.h"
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

// How much of the GPU a kernel may take.
struct GridLimits {
  uint32_t blocks;  // Exceeded only if some row would otherwise get no worker.
  uint32_t workers_per_block;
  // Each row gets a single worker, so that the block can share its SM with other kernels.
  bool is_minimal = false;

  // The limits for `workers` within an SmBudget::Grant of `blocks`. The fewer share a block, the
  // more threads each has.
  static GridLimits granted(uint32_t blocks, uint32_t workers) {
    if (blocks == 0) return {1, kMaxWorkersPerBlock, true};
    return {blocks, std::min(std::bit_ceil(ceil_div(workers, blocks)), kMaxWorkersPerBlock)};
  }

  [[nodiscard]] uint32_t workers() const { return is_minimal ? 1 : blocks * workers_per_block; }
  // The threads of a block that is not divided into workers.
  [[nodiscard]] uint32_t block_threads() const {
    return is_minimal ? kBlockThreads / kMaxWorkersPerBlock : kBlockThreads;
  }
};

// Returns `header`, which describes a group's links, with the job's first lane, reduction and
// timeout added.
LaunchHeader header_for(const Job& job, LaunchHeader header);

// JobHeader::writers for a job whose links are PCIe of `bandwidth` GB/s: as many as fill them. Zero
// if the job needs no limit.
uint16_t writers_for(const Job& job, double bandwidth, const Tuning& tuning);

// Whether a call is so large that timing its kernel costs little. See LaunchHeader::is_timed.
inline bool is_worth_timing(const Call& call) { return call.bytes() >= 4 << 20; }

// Returns a grid, as yet without an argument, in which each of `header.rows` rows has a worker for
// each of `lanes`, as far as the limits allow. Sets `header.workers_per_row`.
LaunchConfig assign_workers(LaunchHeader& header, uint64_t lanes, const GridLimits& limits);

// The most bytes that a job takes of the interpreter's program, not counting the table of peers.
size_t program_bytes_of(const Job& job);

// Writes jobs into the interpreter's argument, with only the peers and parts that they name.
class LaunchBuilder {
 public:
  explicit LaunchBuilder(size_t capacity = kProgramCapacity)
      : capacity_(std::min(capacity, kProgramCapacity)) {}

  // Starts a new argument. The builder itself sets the header's fields for rows, workers, peers and
  // the program's size.
  void begin(const LaunchHeader& header);
  // Sets LaunchHeader::ticket, which depends on the messages that have been added.
  void set_ticket(const MessageTicket& ticket) { launch_.header.ticket = ticket; }

  // Appends a whole job to `row`, counted from zero (see LaunchHeader::rows). Throws an Error if
  // the job does not fit.
  void add(const Job& job, uint32_t row);
  // The bytes left for further jobs, if those name `new_peers` more peers. Zero if that is too many
  // peers.
  [[nodiscard]] size_t room(size_t new_peers) const;

  // Completes the argument, and returns it with its grid. `peers` are by rank. The result points
  // into the builder, and is valid until the next begin().
  LaunchConfig finish(std::span<const Peer> peers, const GridLimits& limits);

  // Builds the kernels for one job, and calls `launch` with the LaunchConfig of each. One kernel is
  // enough unless the plan is too long for an argument, as in a large group. The plan is then cut
  // between steps, and each series of kernels runs one pass on every lane. Ranks cut their plans at
  // different steps, which is safe as long as every lane has a worker.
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

  // The next step of a job's plans that has yet to be added.
  struct PlanCursor {
    uint32_t channel = 0;
    size_t stage = 0;
    size_t step = 0;
  };

  [[nodiscard]] bool is_empty() const { return launch_.header.rows == 0; }
  // Appends the job's steps from `next` on, channel by channel, for as long as they fit. Advances
  // `next`, and returns whether it reached the end of the last channel's plan.
  bool add_some(const Job& job, uint32_t row, Passes passes, PlanCursor& next);
  // Collects the steps of one channel from `next` on, for as long as they fit, leaving out those
  // whose part ends before `first_pass`. Advances `next`, and returns whether it reached the end of
  // that plan.
  bool take_steps(const Job& job, uint64_t first_pass, PlanCursor& next);
  void take_step(const Job& job, std::span<const Operand> stage, Step step, bool opens_stage);
  [[nodiscard]] size_t bytes_taken() const;
  // Appends the collected steps to the program, with a JobHeader.
  void write_job(const Job& job, uint32_t row, Passes passes, uint32_t first_lane, uint64_t lanes);

  size_t capacity_;
  Launch launch_{};
  std::vector<uint16_t> ranks_;  // The rank of each entry in the kernel's table of peers.
  uint64_t used_lanes_ = 1;

  // The tables that take_steps() collects for write_job().
  std::vector<uint16_t> parts_;  // Indices into Job::parts.
  std::vector<Stage> stages_;
  std::vector<Step> steps_;
  std::vector<Operand> operands_;
};

}  // namespace mycoll
