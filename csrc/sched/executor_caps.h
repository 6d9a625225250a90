// An executor's limits and speeds, as the scheduler sees them, and how parts are sliced to fit its
// slots. All ranks of a group must use the same values.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "base/collective.h"
#include "base/layout/link_layout.h"
#include "base/layout/part.h"

namespace mycoll {

// An executor's fixed costs, in microseconds: for each call, each stage and each operand of a step.
struct Overheads {
  double call = 0;
  double stage = 0;
  double operand = 0;
  double message = 0;      // Added for an operand that is a message from or to a peer.
  double conversions = 0;  // Added to `call` if a direct kernel sums in a wider type.
};

// How fast an executor is, leaving out the latency and bandwidth of the links between devices.
struct Speeds {
  // With the Simple protocol.
  Overheads simple;
  Overheads ll;  // The interpreter kernel, with LL or LL128.
  // The direct kernels, with LL.
  Overheads direct_ll;
  // The direct kernels, with LL128.
  Overheads direct_ll128 = {};
  // The transfer kernel.
  Overheads transfers = {};
  // The serial kernel, with Simple.
  Overheads serial_simple = {};
  // The serial kernel, with LL or LL128.
  Overheads serial_ll = {};
  // GB/s of operands that one lane can read or write.
  double lane_bandwidth = std::numeric_limits<double>::infinity();
  // GB/s of operands that all lanes on a device can read or write together.
  double memory_bandwidth = std::numeric_limits<double>::infinity();
};

// What an executor can do, and the settings that restrict the scheduler's choices for it.
struct ExecutorCaps {
  // The algorithm to use for every call that it is able to run (MYCOLL_ALGO).
  std::optional<Algorithm> forced;
  std::optional<Protocol> forced_protocol = std::nullopt;
  // Whether reductions may use only reproducible algorithms (MYCOLL_REPRODUCIBLE).
  bool is_reproducible = false;
  uint32_t lanes = 1;  // The number of lanes over which slice_part() spreads a part.
  // How many passes run in parallel. A call cannot have more channels than this.
  uint32_t passes_at_once = 1;
  // The size of a slot of the Simple protocol.
  uint32_t slot_bytes = 0;
  // A part is not cut into slices of fewer bytes than this just to use more lanes.
  uint32_t min_slice = 0;
  // The size of a full slice is a multiple of this, if the slots allow and the protocol is not
  // LL128.
  uint32_t slice_granule = kSlotGranule;
  // Compression::kAuto codes parts from this size, on links that carry less than `codes_below`
  // GB/s.
  uint32_t least_coded_part = 0;
  double codes_below = 0;
  uint32_t ll_payload_bytes = 0;  // The payload of an LL slot. Zero if LL is not available.
  // The payload of an LL128 slot. Zero if LL128 is not available.
  uint32_t ll128_payload_bytes = 0;
  uint32_t ll128_run_bytes = 0;  // The size of a full LL128 slice is a multiple of this.
  // If not zero, overrides the cost model: parts up to this size use LL, and larger ones Simple.
  uint64_t ll_limit = 0;
  // How many steps fit one kernel's argument. The plans of all of a call's channels must fit
  // together, or they would run one after another.
  uint32_t steps_per_kernel = std::numeric_limits<uint32_t>::max();
  bool specialises = false;      // Whether plans of a known shape may get a kernel of their own.
  bool crosses_network = false;  // Whether some links lead to other hosts, through the proxy.
  bool multicasts = false;       // Whether the ranks have MulticastSlots.
  Speeds speeds = {};
};

// The size of a full chunk when an in-place call's buffer of `bytes` is cut into `chunks` parts. It
// is rounded up to kSlotGranule, so the last chunks may be shorter or empty.
uint64_t chunk_bytes_of(uint64_t bytes, int chunks);

// Describes `bytes` at `data` as a part whose slices fit the slots of `protocol`. `widening` is how
// many times larger than its input the plan's largest message is.
Part slice_part(const ExecutorCaps& caps, Protocol protocol, std::byte* data, uint64_t bytes,
                uint32_t widening);

// Whether a sender may code slices of this part, if it holds floats. See slice_part() for
// `widening`.
bool may_be_coded(const Part& part, uint32_t widening);

// The largest power of two, up to `limit`, such that one slot of that size from each peer fills at
// most `staging_bytes`. A minimum size takes precedence over both bounds.
uint32_t slot_bytes_for(int ranks, uint32_t staging_bytes, uint32_t limit);
// The slot size for a group that crosses the network. It shrinks as the group grows, but not below
// a quarter of `limit`, because small messages cost more on a network.
uint32_t network_slot_bytes(int ranks, uint32_t limit);

}  // namespace mycoll
