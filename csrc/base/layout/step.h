// The tables that make up a plan. They are flat and small because a kernel reads them as they are.
#pragma once

#include <cstdint>

namespace mycoll {

// Operands index ranks and parts with 16 bits, and a stage can hold two operands for each rank.
inline constexpr int kMaxRanks = 16384;

enum class OperandKind : uint8_t {
  kInput,   // A part of the call's input.
  kOutput,  // A part of the call's output.
  kPeer,    // The next slot of the link from or to a rank.
  // Only in a kernel's program: as kPeer, but the payload lies in the sender's multicast slot. Of a
  // step's destinations of this kind, only the first is written and counts in Step::destinations.
  kMulticastPeer,
};

struct Operand {
  OperandKind kind;
  bool partial;    // Holds an unfinished reduction, in the wide type.
  uint16_t index;  // The part or the rank.
  uint16_t step;   // The step it belongs to, counted within the stage.
};

// The unit of a plan: it waits for its sources, combines them pairwise in the wide type, and writes
// every destination. Its operands are adjacent: the sources, the destinations, and then the
// `extent` operand if that is neither.
struct Step {
  uint16_t first_operand;  // Counted within the stage.
  uint16_t sources;
  uint16_t destinations;
  uint16_t extent;  // The operand, counted within the stage, whose part gives the step its length.
  bool folds;       // False for a plain copy of the only source.

  [[nodiscard]] uint32_t operand_count() const {
    return sources + destinations + (extent == first_operand + sources + destinations ? 1 : 0);
  }
};

// Steps that share no link and do not depend on each other, so an executor may wait for all their
// links, run them together and signal once. A stage ends where the next begins.
struct Stage {
  uint32_t first_step;
  uint32_t first_operand;
};

}  // namespace mycoll
