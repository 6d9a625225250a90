// The arguments of the fused executor's kernels. Everything that describes a call travels in the
// kernel's argument, so a call needs no upload and a captured graph holds all that its replays
// need.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "base/layout/coding.h"
#include "base/layout/link_layout.h"
#include "base/layout/part.h"
#include "base/layout/status_page.h"
#include "base/layout/step.h"

namespace mycoll {

// The most peers that one launch of the interpreter can name.
inline constexpr int kMaxLaunchPeers = 32;
// The most operands in a stage of a launch: a source and a destination for each peer, and two
// parts.
inline constexpr int kMaxStageOperands = 2 * kMaxLaunchPeers + 2;

// A block is split into workers, each with its own barrier, so that one moves data while another
// waits for a fence or a flag. A worker has a thread for each operand of a stage.
inline constexpr uint32_t kBlockThreads = 512;
inline constexpr uint32_t kMaxWorkersPerBlock = 4;
static_assert(kBlockThreads / kMaxWorkersPerBlock >= kMaxStageOperands);

inline bool is_pack_aligned(const std::byte* data) {
  return reinterpret_cast<uintptr_t>(data) % kPackBytes == 0;
}

// The two halves of the link to one peer, as device addresses.
struct PeerMemory {
  std::byte* inbox;   // Our inbox, which the peer writes. Null until connected.
  std::byte* outbox;  // The peer's inbox for us.
};

// A rank that a kernel exchanges messages with.
struct Peer {
  PeerMemory memory;
  uint32_t rank;
  // If the link crosses the network, `memory.outbox` is local memory that the proxy thread reads,
  // and the proxy has the current value of `is_slow`; see base/layout/proxy_control.h.
  LinkProfile link;
  std::byte* multicast_slots;  // The peer's, if the group has any.
};

// The messages so far on one lane of the link to one peer. The counters live in device memory, so
// that a replayed graph continues from them.
struct alignas(16) LinkCounters {
  uint64_t sent;
  uint64_t received;
};

// What all of a group's kernels share on the device.
struct GroupState {
  uint32_t stopped;  // Set by the first thread that gives up a wait. Stops all later kernels.
  uint32_t zero_copy_succeeded;  // Nonzero if the latest zero-copy kernel carried out its call.
  uint32_t runs_drawn;   // Deals out work to the zero-copy kernel's warps. Zero between kernels.
  uint32_t blocks_done;  // Of the running zero-copy kernel. Zero between kernels.
  // How often workers have asked to write over PCIe, and have finished; see JobHeader::writers.
  uint32_t write_tickets;
  uint32_t write_tickets_returned;
  unsigned long long zero_copy_calls;  // How many calls zero-copy kernels have carried out.
  // The nanoseconds that kernels have run, as each one's first worker sees them. A launch without
  // LaunchHeader::is_timed adds only its waits.
  unsigned long long busy;
  unsigned long long waited;        // The nanoseconds that those workers have waited for peers.
  unsigned long long waited_until;  // When the last counted wait ended, so overlaps count once.
  // By MessageTicket's slot: when a stalled message last found that nothing waits for it.
  unsigned long long unawaited_at[MessageTicket::kSlots];
};

// Begins a job in the interpreter's program: a plan with the buffers that it runs on. The job's
// parts follow this header, and then its tables of stages, steps and operands. Operands index those
// parts and the launch's peers.
struct alignas(16) JobHeader {
  Signature signature;
  // The kernel's lane `first_lane + i`, if below `end_lane`, runs the passes from `first_slice + i`
  // up to `end_slice`, `stride` apart.
  uint64_t first_slice;
  uint64_t end_slice;
  uint16_t stride;
  uint16_t first_lane;
  uint16_t end_lane;
  uint16_t row;  // See LaunchHeader::rows.
  uint16_t stage_count;
  // `stages_at`, `steps_at` and `operands_at` are byte offsets from the start of this header.
  uint16_t stages_at;
  uint16_t steps_at;
  uint16_t operands_at;
  uint16_t bytes;  // From the start of this header to the next job.
  // If not zero, the first stage only writes over PCIe, and only so many workers run it at once.
  uint16_t writers;
  Coding coding;
};

// The start of every kernel's argument.
struct alignas(16) LaunchHeader {
  LinkLayout links;
  // A fold with coded operands needs room for their plain values. `scratch` has this many slots for
  // each lane: one for each peer whose slices may be coded, and one for the result.
  uint32_t scratch_slots;
  std::byte* scratch;
  std::byte* multicast_slots;  // This rank's, if the group has any.
  LinkCounters* counters;      // By lane, then rank.
  GroupState* group;
  StatusPage* status;
  const void* factor_address;  // If not null, replaces `factor`. Points to the wide scalar type.
  double factor;               // For PREMUL_SUM.
  uint64_t timeout_ns;         // The call's own timeout. Zero if it has the group's.
  MessageTicket ticket;        // For sends and receives. It has no slots for a collective.
  uint32_t ll_flag_mask;  // The bits of a message's number that go into its flag; see flag_of().
  uint16_t ranks;
  uint16_t first_lane;  // The links' lane that is the kernel's lane 0. Later ones wrap around.
  // The number of rows, each a set of jobs with workers of its own. Jobs in one row run in order;
  // rows share no link, and run side by side.
  uint16_t rows;
  uint16_t workers_per_row;
  uint16_t peer_count;
  uint16_t peers_at;       // The byte offset in Launch::program of the table of peers.
  uint16_t program_bytes;  // How much of Launch::program is used.
  ReduceOp op;
  bool is_factor_narrow;  // `factor_address` points to the tensor's own type instead.
  bool streaming;         // The tensors are too large to be worth keeping in the cache.
  bool is_collective;     // False for sends and receives.
  // Whether the kernel adds its running time to GroupState::busy. Timing would slow a small call by
  // a tenth, so small calls count only their waits.
  bool is_timed;
  // Set if a zero-copy kernel was launched for the same call just before. This kernel then returns
  // at once if GroupState::zero_copy_succeeded is set.
  bool follows_zero_copy;
};

// The most bytes in the interpreter's program: enough for a ring of 8 ranks on 8 channels.
inline constexpr size_t kProgramCapacity = 8192 - sizeof(LaunchHeader);

// The interpreter kernel's argument. `program` holds the jobs, then the table of their peers. Only
// its used bytes are passed.
struct Launch {
  LaunchHeader header;
  alignas(16) std::byte program[kProgramCapacity];
};

// The largest group for which the direct and zero-copy kernels are compiled.
inline constexpr int kMostRanksSpecialised = 8;
// Whether specialised kernels reduce `dtype`, or for Dtype::kOpaque only copy.
constexpr bool is_specialised(Dtype dtype) {
  return dtype == Dtype::kOpaque || dtype == Dtype::kFloat32 || dtype == Dtype::kFloat16 ||
         dtype == Dtype::kBfloat16;
}
// Whether direct and zero-copy kernels exist for `dtype` in a group of `ranks`.
constexpr bool has_specialised_kernels(Dtype dtype, int ranks) {
  return ranks > 1 && ranks <= kMostRanksSpecialised && is_specialised(dtype);
}
// The largest part that a direct kernel takes, since it counts bytes in 31 bits.
inline constexpr uint64_t kMostBytesSpecialised = 1 << 30;

// Whether some rank of a group may have to cut a plan into several kernels, whose arguments hold
// `capacity` bytes. Then all ranks need a worker for every lane; see LaunchBuilder::launch_alone().
inline bool may_cut_plans(int ranks, size_t capacity) {
  return ranks > kMostRanksSpecialised || capacity < kProgramCapacity;
}

// The group size for which a specialised kernel is compiled: the least of 2, 4 and 8 that holds
// `ranks`.
MYCOLL_HOST_DEVICE constexpr uint32_t compiled_ranks(int ranks) {
  return ranks <= 2 ? 2 : ranks <= 4 ? 4 : kMostRanksSpecialised;
}

// The number of LL128 tiles in a run, which is one warp's share of a slice. Slices are padded to
// whole runs. With a run from each rank, a thread holds 16 packs, in half of its registers.
MYCOLL_HOST_DEVICE constexpr uint32_t ll128_tiles_per_run(int ranks) {
  return 16 / compiled_ranks(ranks);
}

// The number of tiles in which a slice of `bytes` travels by LL or LL128.
MYCOLL_HOST_DEVICE uint32_t flagged_tiles(Protocol protocol, uint32_t bytes, int ranks) {
  if (protocol != Protocol::kLl128) return ceil_div(bytes, kSlotGranule);
  return round_up(ceil_div(bytes, kLl128TileBytes), ll128_tiles_per_run(ranks));
}

// The threads that a direct or transfer kernel needs for one slice: a warp for each run.
inline uint32_t threads_for_slice(const Part& part, int ranks) {
  const uint32_t tiles = flagged_tiles(part.protocol, std::max(part.slice(0).bytes, 1U), ranks);
  return tiles / (part.protocol == Protocol::kLl128 ? ll128_tiles_per_run(ranks) : 1) * kWarpSize;
}

// The plans that have a direct kernel: a specialised one in which each rank sends straight to all
// others.
enum class DirectShape : uint8_t {
  kOneShotAllReduce,
  kTwoShotAllReduce,
  kReduceScatter,
  kExchange,  // all_gather and all_to_all.
};
inline constexpr size_t kDirectShapeCount = static_cast<size_t>(DirectShape::kExchange) + 1;

// A direct kernel's link to one rank, and the parts that it exchanges with that rank.
struct DirectRank {
  PeerMemory memory;
  const std::byte* source;
  std::byte* target;
  uint32_t bytes;  // The size of `source`, and of `target`.
};

// A direct kernel's argument.
struct DirectLaunch {
  LaunchHeader header;
  Signature signature;
  DirectRank own;  // A copy of `ranks[rank]`.
  // The tensor's incomplete last pack, which only an all_reduce by LL may have.
  std::byte* tail;
  uint32_t tail_bytes;  // Zero if there is no incomplete pack.
  uint32_t part_bytes;  // The size of the longest part.
  uint32_t slice_bytes;
  uint32_t round_bytes;  // From a worker's slice to its next: `slice_bytes` times the lanes.
  uint32_t slot_stride;
  uint32_t rank;
  // Whether payloads are read only once their headers have come: slower, but less traffic.
  bool polls_header_first;
  bool tears_lines;  // For tests: sends LL128 flags ahead of their data. See Tuning::ll128_tears.
  DirectRank ranks[kMostRanksSpecialised];
};

// A part that goes over one link, by LL and in a single pass.
struct Transfer {
  PeerMemory memory;
  Signature signature;
  Part part;
  uint32_t peer;
  bool is_outgoing;
};

// The most transfers in one launch: enough for the root of a host's broadcast, or for a rank that
// sends to and receives from four neighbours.
inline constexpr uint32_t kMostTransfers = 8;

// The transfer kernel's argument. `header.rows` is the number of transfers.
struct TransferLaunch {
  LaunchHeader header;
  Transfer transfers[kMostTransfers];
};

// The most steps and peers in a plan of the serial kernel: enough for a ring of 8 ranks, and for
// the rank that joins a host of 8 to both trees.
inline constexpr uint32_t kMostSerialSteps = 16;
inline constexpr uint32_t kMostSerialLinks = 15;

MYCOLL_HOST_DEVICE constexpr uint32_t serial_tiles_per_warp(Protocol protocol) {
  return protocol == Protocol::kLl128 ? ll128_tiles_per_run(kMostRanksSpecialised) : 1;
}

// The threads that the serial kernel needs for one slice.
inline uint32_t serial_threads_for(const Part& part, int ranks) {
  const uint32_t tiles = flagged_tiles(part.protocol, std::max(part.slice(0).bytes, 1U), ranks);
  return tiles / serial_tiles_per_warp(part.protocol) * kWarpSize;
}

// A step of the serial kernel, which reads and writes at most one part of a tensor. Its links are
// numbered by SerialLaunch::peers, and sets of them are bit masks.
struct SerialStep {
  static constexpr uint32_t kTensor = kMostSerialLinks;  // A source that is no link.
  static constexpr uint32_t kSourceBits = 4;
  static_assert(kTensor + 1 == 1 << kSourceBits);

  // The link of source number `index`, in the order of the fold. kTensor also past the last source.
  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t source(uint32_t index) const {
    return sources >> index * kSourceBits & kTensor;
  }
  void set_source(uint32_t index, uint32_t link) {
    sources ^= uint64_t{source(index) ^ link} << index * kSourceBits;
  }

  Part part;  // Gives the step its length. If a source is a tensor, this is that source.
  std::byte* output = nullptr;  // The part that the step writes, if any.
  uint64_t sources = ~uint64_t{0};
  uint16_t incoming = 0;
  uint16_t partials = 0;  // Those of `incoming` that carry an unfinished reduction.
  uint16_t outgoing = 0;
  uint8_t source_count = 0;
  bool folds = false;
  bool sends_partials = false;
  bool scales_tensor = false;  // By PREMUL_SUM's factor.
};

// The serial kernel's argument. Only its used steps are passed.
struct SerialLaunch {
  LaunchHeader header;
  Signature signature;
  uint32_t step_count;
  uint32_t plain_links;  // Those that carry Simple.
  Peer peers[kMostSerialLinks];
  SerialStep steps[kMostSerialSteps];
};

// How many segments of the allocator a rank can share with a group at once.
inline constexpr uint32_t kMostSharedSegments = 1024;

// Tells a peer where the sender's buffer for a zero-copy call is. The sender writes it at
// LinkLayout::offer in the peer's inbox.
struct BufferOffer {
  // A digest of the other words and of the number of the link's next message. An offer whose key
  // fits is thus whole and current, in whatever order its words have landed.
  uint64_t key;
  Signature signature;
  uint64_t offset : 48;   // Of the buffer within its segment, in bytes.
  uint64_t segment : 16;  // The sender's number for that segment.
  // Shows whether all ranks have mapped each other's segments. Each rank numbers the updates in
  // which it announces them. The entry for another rank is the last of that rank's updates that the
  // sender has applied; the sender's own entry is the update that announced `segment`.
  uint32_t updates[kMostRanksSpecialised];
};
static_assert(sizeof(BufferOffer) <= LinkLayout::kLineBytes);

// The zero-copy kernel's argument. Each rank handles one part of the buffer, which it reads from or
// writes to every rank's buffer directly.
struct ZeroCopyLaunch {
  LaunchHeader header;
  BufferOffer offer;
  std::byte* const* segments;  // Where the peers' segments are mapped: by rank, then segment.
  std::byte* buffer;           // This rank's buffer, which `offer` describes.
  // For all_gather, the input, which is copied instead of reducing the ranks' buffers. Else null.
  const std::byte* source;
  // For reduce_scatter, the output, which is written instead of the ranks' buffers. Else null.
  std::byte* target;
  uint64_t part_at;  // The byte offset, in every rank's buffer, of the part that this rank handles.
  uint64_t part_bytes;
  uint32_t rank;
  PeerMemory peers[kMostRanksSpecialised];
};

}  // namespace mycoll
