#pragma once

#include <optional>
#include <vector>

#include "engine/planner.h"
#include "engine/stall_watch.h"
#include "kernels/cpu_fold.h"
#include "net/host_link.h"

namespace mycoll {

// A link to every rank, and scratch space that spares the steps any allocation.
struct CpuLane {
  void release_free_slots() {
    for (HostLink& link : links) link.release_free_slots();
  }

  Health& health;
  std::vector<HostLink> links;
  std::vector<FoldSource> sources;
};

// The CPU's interpreter: a job and how far it has come. It never blocks and can always be resumed.
class CpuRun {
 public:
  explicit CpuRun(Job job, uint64_t first_pass = 0, uint32_t stride = 1);

  // Runs the steps that are ready, up to the end of a pass so that other work gets its turn.
  // Returns whether any ran. Throws a Fault if a peer disagrees, is gone or is too late.
  bool advance(CpuLane& lane);

  [[nodiscard]] bool is_done() const { return slice_ >= job_.slices; }

 private:
  // The peer that the step must wait for, if any.
  std::optional<int> blocker(CpuLane& lane, const Step& step, const Signature& signature) const;
  void execute(CpuLane& lane, const Step& step, uint32_t bytes, const Signature& signature) const;
  // Writes the step's result to one of its destinations.
  std::span<const std::byte> produce(CpuLane& lane, const Step& step, const Operand& target,
                                     uint32_t bytes) const;
  [[nodiscard]] std::byte* address_of(const CpuLane& lane, const Operand& target) const;

  Job job_;
  FoldFunction fold_;
  uint64_t slice_;
  uint32_t stride_;
  size_t stage_ = 0;
  size_t step_ = 0;
  StallWatch watch_;
};

}  // namespace mycoll
