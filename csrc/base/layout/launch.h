// What the host hands to the fused kernel. All of it travels as the kernel's argument, so a call
// needs no upload and a captured graph holds everything that its replays need.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "base/layout/link_layout.h"
#include "base/layout/part.h"
#include "base/layout/status_page.h"
#include "base/layout/step.h"

namespace mycoll {

inline constexpr int kMaxLaunchPeers = 32;
inline constexpr int kMaxStageOperands = 2 * kMaxLaunchPeers + 2;

// A block is split into workers, each with its own barrier, so that one moves data while another
// waits for a fence or a flag. A worker has a thread for each operand of a stage.
inline constexpr uint32_t kBlockThreads = 512;
inline constexpr uint32_t kMaxWorkersPerBlock = 4;
static_assert(kBlockThreads / kMaxWorkersPerBlock >= kMaxStageOperands);

inline bool is_pack_aligned(const std::byte* data) {
  return reinterpret_cast<uintptr_t>(data) % kPackBytes == 0;
}

struct PeerMemory {
  std::byte* inbox;   // Ours, which the peer writes. Null until connected.
  std::byte* outbox;  // The peer's inbox for us.
};

struct Peer {
  PeerMemory memory;
  uint32_t rank;
  bool is_proxied;  // See base/layout/proxy_control.h. The outbox is then the relay's.
};

// Messages so far between one lane and one peer. They live on the device so that graphs replay.
struct alignas(16) LinkCounters {
  uint64_t sent;
  uint64_t received;
};

// What all of a group's kernels share on the device.
struct GroupState {
  uint32_t stopped;         // Set by the first thread to give up.
  uint32_t needed_no_copy;  // The verdict of the latest zero-copy kernel.
  uint32_t runs_drawn;      // By its warps. Zero between kernels.
  unsigned long long zero_copy_calls;
  // In nanoseconds, as each kernel's first worker sees them.
  unsigned long long busy;
  unsigned long long waited;
  unsigned long long waited_until;  // So that threads which wait at once count once.
};

// A plan with the buffers that it runs on. Its parts follow it in the program, and then the tables
// whose offsets, from the start of this header, are below. Operands index those parts and the
// launch's peers.
struct alignas(16) JobHeader {
  Signature signature;
  // The kernel's lane first_lane + i runs the passes from first_slice + i on, `stride` apart.
  uint64_t first_slice;
  uint64_t end_slice;
  uint16_t stride;
  uint16_t first_lane;
  uint16_t end_lane;
  uint16_t row;
  uint16_t stage_count;
  uint16_t stages_at;
  uint16_t steps_at;
  uint16_t operands_at;
  uint16_t bytes;  // Up to the next job.
};

struct alignas(16) LaunchHeader {
  LinkLayout links;
  LinkCounters* counters;  // By lane, then rank.
  GroupState* group;
  StatusPage* status;
  const void* factor_address;  // If not null, replaces `factor`. Points to the wide scalar type.
  double factor;
  uint32_t ll_flag_mask;
  uint16_t ranks;
  uint16_t first_lane;  // The kernel counts its lanes from this one on, and round.
  // Jobs in one row run in order; rows, which share no link, run side by side.
  uint16_t rows;
  uint16_t workers_per_row;
  uint16_t peer_count;
  uint16_t peers_at;
  uint16_t program_bytes;
  ReduceOp op;
  bool streaming;  // Tensors are too large to be worth a place in the cache.
  bool is_collective;
  bool is_timed;  // That would slow a small call by a tenth, so those count only their waits.
  bool follows_zero_copy;  // Then there is nothing to do if that kernel could make the call.
};

// Enough for a ring of 8 ranks on as many channels.
inline constexpr size_t kProgramCapacity = 8192 - sizeof(LaunchHeader);

// The program is the jobs, then their peers. Only its used bytes are passed.
struct Launch {
  LaunchHeader header;
  alignas(16) std::byte program[kProgramCapacity];
};

// The direct and zero-copy kernels exist for small groups, for copies and the dtypes of training.
inline constexpr int kMostRanksSpecialised = 8;
constexpr bool has_specialised_kernels(Dtype dtype, int ranks) {
  return ranks > 1 && ranks <= kMostRanksSpecialised &&
         (dtype == Dtype::kOpaque || dtype == Dtype::kFloat32 || dtype == Dtype::kFloat16 ||
          dtype == Dtype::kBfloat16);
}
// The largest part that a direct kernel takes, since it counts bytes in 31 bits.
inline constexpr uint64_t kMostBytesSpecialised = 1 << 30;

// The specialised kernels are compiled for groups of up to 2, 4 and 8 ranks.
MYCOLL_HOST_DEVICE constexpr uint32_t compiled_ranks(int ranks) {
  return ranks <= 2 ? 2 : ranks <= 4 ? 4 : kMostRanksSpecialised;
}

// LL128 pads a slice to whole runs of tiles, each a warp's. With one for each rank, a thread holds
// 16 packs, in half of its registers.
MYCOLL_HOST_DEVICE constexpr uint32_t ll128_tiles_per_run(int ranks) {
  return 16 / compiled_ranks(ranks);
}

// The threads that a specialised kernel needs for one slice by LL or LL128: a warp for each run.
inline uint32_t threads_for_slice(const Part& part, int ranks) {
  const uint32_t run_bytes =
      part.protocol == Protocol::kLl ? kSlotGranule : ll128_tiles_per_run(ranks) * kLl128TileBytes;
  const uint64_t bytes = std::clamp<uint64_t>(part.bytes, 1, part.slice_bytes);
  return ceil_div(static_cast<uint32_t>(bytes), run_bytes) * kWarpSize;
}

// The plans that have specialised kernels.
enum class DirectShape : uint8_t {
  kOneShotAllReduce,
  kTwoShotAllReduce,
  kReduceScatter,
  kExchange,  // all_gather and all_to_all.
};
inline constexpr size_t kDirectShapeCount = static_cast<size_t>(DirectShape::kExchange) + 1;

// What a specialised kernel has for one rank, and gets from it. Both are aligned to a pack.
struct DirectRank {
  PeerMemory memory;
  const std::byte* source;
  std::byte* target;
  uint32_t bytes;
};

struct DirectLaunch {
  LaunchHeader header;
  Signature signature;
  DirectRank own;
  std::byte* tail;  // The last pack of an all_reduce by LL, if it is incomplete. No other may be.
  uint32_t tail_bytes;
  uint32_t part_bytes;  // Of the longest.
  uint32_t slice_bytes;
  uint32_t round_bytes;  // A slice for each lane.
  uint32_t slot_stride;
  uint32_t rank;
  // Payloads are then read only once their headers have come: slower, but less traffic.
  bool polls_header_first;
  bool tears_lines;  // As Tuning::ll128_tears.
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

// Enough for the root of a host's broadcast, or for a rank with four neighbours.
inline constexpr uint32_t kMostTransfers = 8;

// Has a transfer for each of the header's rows.
struct TransferLaunch {
  LaunchHeader header;
  Transfer transfers[kMostTransfers];
};

// How many segments of the allocator a rank can share with a group at once.
inline constexpr uint32_t kMostSharedSegments = 1024;

// Says where a rank's buffer is, at LinkLayout::offer of its peers' inboxes.
struct BufferOffer {
  uint64_t key;  // Written last: one more than the link's next message.
  Signature signature;
  uint64_t offset : 48;
  uint64_t segment : 16;
  // Ranks number their news of segments. By rank: the last that the sender has acted on, and for
  // the sender itself, the one that announced this segment.
  uint32_t updates[kMostRanksSpecialised];
};
static_assert(sizeof(BufferOffer) <= LinkLayout::kLineBytes);

// A rank reduces or copies its own part, and reads or writes that in every rank's buffer.
struct ZeroCopyLaunch {
  LaunchHeader header;
  BufferOffer offer;
  std::byte* const* segments;  // Where peers' are mapped: by rank, then segment.
  std::byte* buffer;
  const std::byte* source;  // If not null, it is read in the buffers' stead.
  std::byte* target;        // Likewise, written.
  uint64_t part_at;
  uint64_t part_bytes;
  uint32_t rank;
  PeerMemory peers[kMostRanksSpecialised];
};

}  // namespace mycoll
