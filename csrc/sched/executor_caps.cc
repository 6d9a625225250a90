#include "sched/executor_caps.h"

#include <algorithm>
#include <bit>

#include "base/layout/coding.h"

namespace mycoll {
namespace {

// A slot must hold one granule of input after the largest widening, which is from 1 byte to 4.
constexpr uint32_t kMinSlotBytes = 4 * kSlotGranule;

}  // namespace

uint64_t chunk_bytes_of(uint64_t bytes, int chunks) {
  return std::min(round_up<uint64_t>(ceil_div<uint64_t>(bytes, chunks), kSlotGranule), bytes);
}

Part slice_part(const ExecutorCaps& caps, Protocol protocol, std::byte* data, uint64_t bytes,
                uint32_t widening) {
  uint64_t capacity = caps.slot_bytes / widening;
  if (protocol == Protocol::kLl) capacity = caps.ll_payload_bytes / widening;
  if (protocol == Protocol::kLl128) capacity = caps.ll128_payload_bytes;
  const uint64_t granule = protocol == Protocol::kLl128 ? caps.ll128_run_bytes : caps.slice_granule;
  // Spread the part over all lanes, in as few passes as the slots allow, and evenly.
  const uint64_t passes = std::max<uint64_t>(ceil_div(bytes, capacity * caps.lanes), 1);
  const uint64_t even = std::max<uint64_t>(ceil_div(bytes, passes * caps.lanes), caps.min_slice);
  const uint64_t slice = std::min(round_up(even, granule), capacity);
  return {data, bytes, static_cast<uint32_t>(slice), protocol};
}

bool may_be_coded(const Part& part, uint32_t widening) {
  return part.protocol == Protocol::kSimple &&
         round_up<uint64_t>(part.bytes, kSlotGranule) * widening >= kCodedBlockBytes;
}

uint32_t slot_bytes_for(int ranks, uint32_t staging_bytes, uint32_t limit) {
  const uint32_t share = staging_bytes / static_cast<uint32_t>(std::max(ranks - 1, 1));
  return std::max(std::bit_floor(std::min(share, limit)), kMinSlotBytes);
}

uint32_t network_slot_bytes(int ranks, uint32_t limit) {
  return std::max(slot_bytes_for(ranks, 16 * limit, limit), limit / 4);
}

}  // namespace mycoll
