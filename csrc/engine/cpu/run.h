#pragma once

#include <optional>

#include "engine/cpu/lane.h"
#include "engine/cpu/stall_watch.h"
#include "engine/planner.h"

namespace mycoll {

// The CPU's plan interpreter: runs one lane's passes of a job, and remembers how far it has come.
// It never blocks and can always be resumed.
class CpuRun {
 public:
  // Runs the passes `first_pass`, `first_pass + stride` and so on. `stride` is the number of lanes.
  explicit CpuRun(Job job, uint64_t first_pass = 0, uint32_t stride = 1);

  // Runs the steps that are ready, but for only about one pass, so that other work gets its turn.
  // Returns whether any ran. Throws a Fault if a peer disagrees, is gone or is too late.
  bool advance(CpuLane& lane);

  // Sets whether stalls count towards the timeout, as they do at first.
  void set_awaited(bool is_awaited) { is_awaited_ = is_awaited; }

  [[nodiscard]] bool is_done() const { return is_done_; }

 private:
  // Goes on with the present pass. Unless it `may_receive`, it stops at a step that takes a
  // message.
  bool run_pass(CpuLane& lane, bool may_receive);
  // Whether all that the run sent has left this process, and its tensors are reclaimed. Until then
  // the call must not end, or its data would be lost if the process exited.
  bool await_dispatch(CpuLane& lane);
  // The peer that the step must wait for, if any.
  std::optional<int> blocker(CpuLane& lane, const Step& step, const Signature& signature) const;

  Job job_;
  const Plan* plan_;
  FoldFunction fold_;
  uint64_t slice_;
  uint32_t stride_;
  size_t stage_ = 0;
  size_t step_ = 0;
  bool is_done_ = false;
  bool is_awaited_ = true;
  StallWatch watch_;
};

}  // namespace mycoll
