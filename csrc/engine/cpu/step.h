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

  // For a fold into memory that one of its sources' links has borrowed, as in an exchange between
  // two ranks: has the link take the old values in the place of its message. If it does,
  // reclaim_targets() succeeds, and run() must follow at once.
  void swap_with_source();
  // Asks for the memory that the step will write, and returns whether no link has it on loan.
  [[nodiscard]] bool reclaim_targets();
  // Runs the step, whose messages must have arrived, whose links must have free slots, and whose
  // targets must have been reclaimed. Throws a Fault if a coded message is malformed.
  void run();

 private:
  // Computes the step's result for `target`, and returns where it is: not in the target, if a link
  // can send it straight from the source or it has yet to be coded.
  std::span<const std::byte> produce(const Operand& target);
  // Runs `fold`, whose sources are the lane's, and leaves its destination's old values in
  // `displaced_`.
  void fold_and_displace(Fold fold);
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
  uint32_t bytes_;                  // Of the slice, in the tensor's own type.
  FoldFunction fold_;               // Null if the step only copies.
  std::byte* displaced_ = nullptr;  // If not null, the slot that gets the target's old values.
};

}  // namespace mycoll
