#pragma once

#include <span>

#include "engine/cpu/lane.h"
#include "engine/planner.h"

namespace mycoll {

// One step of a plan on one slice: decodes its sources, folds or copies them, and delivers the
// result, coded where that is wanted.
class CpuStep {
 public:
  // `fold` is for the job's dtype, and may be null if the step only copies.
  CpuStep(CpuLane& lane, const Job& job, const Plan& plan, size_t stage, const Step& step,
          uint64_t slice, FoldFunction fold);

  // Asks for the memory that the step will write, and returns whether the links let it.
  [[nodiscard]] bool reclaim_targets();
  // Runs the step, whose messages must have arrived, whose links must have free slots, and whose
  // targets must have been reclaimed. Throws a Fault if a message is malformed.
  void run();

 private:
  // Computes the step's result for `target`, and returns where it is: not in the target, if a link
  // can send it straight from the source or it has yet to be coded.
  std::span<const std::byte> produce(const Operand& target);
  // The source that holds the step's result already, or null.
  [[nodiscard]] const Operand* finished_source() const;
  // The plain values of a source. If they are coded, they are decoded to `room`, or to the lane's
  // scratch space if that is null.
  const std::byte* values_of(const Operand& source, std::byte* room = nullptr);
  void send(const Operand& target, std::span<const std::byte> result, bool is_in_tensor);

  // The link to `target` if its slice should be coded, and else null.
  [[nodiscard]] CodingLink* link_to_code_for(const Operand& target) const;
  [[nodiscard]] SliceFormat format_for(const Operand& operand, bool crosses_network) const;
  [[nodiscard]] uint32_t plain_bytes_of(const Operand& operand) const;
  [[nodiscard]] std::byte* address_of(const Operand& target) const;

  CpuLane& lane_;
  const Job& job_;
  const Plan& plan_;
  std::span<const Operand> sources_;
  std::span<const Operand> targets_;
  const Part& extent_;
  uint64_t slice_;
  uint32_t bytes_;     // Of the slice, in the tensor's own type.
  FoldFunction fold_;  // Null if the step only copies.
  // Whether the step is a fold that all ranks make alike, from each other's inputs.
  bool is_common_fold_;
};

}  // namespace mycoll
