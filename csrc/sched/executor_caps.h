// What an executor offers the scheduler, and how parts are sliced for it. All ranks agree on both.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "base/collective.h"
#include "base/layout/part.h"

namespace mycoll {

// In microseconds.
struct Overheads {
  double call = 0;
  double stage = 0;
  double operand = 0;
  double message = 0;      // More, for an operand that is one.
  double conversions = 0;  // More, for a call that sums in a wider type.
};

// How fast an executor is, links apart.
struct Speeds {
  Overheads simple;
  Overheads ll;  // LL128 too.
  // For the calls that have kernels of their own.
  Overheads specialised_ll;
  Overheads specialised_ll128 = {};
  Overheads transfers = {};
  // Gigabytes a second of operands, read or written: by one lane, and by all on a device.
  double lane_bandwidth = std::numeric_limits<double>::infinity();
  double memory_bandwidth = std::numeric_limits<double>::infinity();
};

struct ExecutorCaps {
  std::optional<Algorithm> forced;
  std::optional<Protocol> forced_protocol = std::nullopt;
  bool is_reproducible = false;
  uint32_t lanes = 1;           // Over which a small part is spread.
  uint32_t passes_at_once = 1;  // The most channels that there can be.
  uint32_t slot_bytes = 0;
  uint32_t min_slice = 0;
  uint32_t ll_payload_bytes = 0;     // Zero where there is no LL.
  uint32_t ll128_payload_bytes = 0;  // Likewise.
  uint32_t ll128_run_bytes = 0;      // Its slices are multiples of this.
  uint64_t ll_limit = 0;             // If not zero, parts travel by LL just if they are no larger.
  // The steps of all channels must fit a kernel, or they would run one after another.
  uint32_t steps_per_kernel = std::numeric_limits<uint32_t>::max();
  bool specialises = false;  // Whether plans of a known shape may get a kernel of their own.
  Speeds speeds = {};
};

// The size of all but the last chunks of an in-place call's buffer.
uint64_t chunk_bytes_of(uint64_t bytes, int chunks);

// `widening` is how many times larger than its input the plan's largest message is.
Part slice_part(const ExecutorCaps& caps, Protocol protocol, std::byte* data, uint64_t bytes,
                uint32_t widening);

// The slot size at which one slot from each peer fills at most `staging_bytes`.
uint32_t slot_bytes_for(int ranks, uint32_t staging_bytes, uint32_t limit);
// The same where a group crosses the network, on which small messages cost more.
uint32_t network_slot_bytes(int ranks, uint32_t limit);

}  // namespace mycoll
