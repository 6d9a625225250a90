#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "topo/machine.h"

namespace mycoll {

// What a rank tells the others of its host about itself and its GPU, as it connects to them. It
// travels as raw bytes, and so has no padding.
struct RankLabel {
  using Uuid = std::array<char, 16>;

  // Describes this rank. The device's context must be current.
  static RankLabel of(int device, const Gpu& gpu, uint32_t blocks, PcieReach p2p_reach);
  // The inverse of text(). Throws an Error if `text` is no label.
  static RankLabel read(const std::string& text);
  [[nodiscard]] std::string text() const;

  // Whether the two GPUs are near enough for P2P. Both ranks get the same answer.
  [[nodiscard]] bool suits_p2p_with(const RankLabel& other) const;

  uint64_t process;  // Random, since pids repeat among containers.
  Uuid uuid;         // Of the GPU, or of its MIG instance.
  Gpu gpu;
  uint32_t blocks;  // The rank's StagingShare.
  uint32_t multiprocessors;
  uint32_t p2p_reach;  // A PcieReach.
  uint16_t is_under_mps;
  uint16_t has_stream_waits;
};
static_assert(offsetof(RankLabel, has_stream_waits) + sizeof(uint16_t) == sizeof(RankLabel));

}  // namespace mycoll
