// What the host hands to the fused kernel. All of it travels as the kernel's argument, so a call
// needs no upload and a captured graph holds everything that its replays need.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "base/link_layout.h"
#include "base/part.h"
#include "base/status_page.h"
#include "base/step.h"

namespace mycoll {

inline constexpr int kMaxLaunchPeers = 32;
inline constexpr int kMaxStageOperands = 2 * kMaxLaunchPeers + 2;

// A block is split into workers, each with its own barrier, so that one moves data while another
// waits for a fence or a flag. A worker has a thread for each operand of a stage.
inline constexpr uint32_t kBlockThreads = 512;
inline constexpr uint32_t kMaxWorkersPerBlock = 4;
static_assert(kBlockThreads / kMaxWorkersPerBlock >= kMaxStageOperands);

struct PeerMemory {
  std::byte* inbox;   // Ours, which the peer writes. Null until connected.
  std::byte* outbox;  // The peer's inbox for us.
};

struct Peer {
  PeerMemory memory;
  uint32_t rank;
  bool is_relayed;  // See base/relay_control.h. The outbox is then the relay's.
};

// Messages so far between one lane and one peer. They live on the device so that graphs replay.
struct alignas(16) LinkCounters {
  uint64_t sent;
  uint64_t received;
};

// What all of a group's kernels share on the device.
struct GroupState {
  uint32_t stopped;  // Set by the first thread to give up.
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
};

// Enough for a ring of 8 ranks on as many channels.
inline constexpr size_t kProgramCapacity = 8192 - sizeof(LaunchHeader);

// The program is the jobs, then their peers. Only its used bytes are passed.
struct Launch {
  LaunchHeader header;
  alignas(16) std::byte program[kProgramCapacity];
};

// The kernel that interprets a Launch and reduces `dtype`; for Dtype::kOpaque, one that only
// copies.
const void* fused_kernel(Dtype dtype);

inline constexpr uint32_t kMaxDirectPeers = kMostRanksSpecialised - 1;

struct DirectPeer {
  PeerMemory memory;
  uint32_t rank;
  uint32_t part_at;  // Where the part that it reduces begins.
};

// The argument of the specialised all_reduce.
struct DirectLaunch {
  LaunchHeader header;
  Signature signature;
  std::byte* data;  // Aligned to 16 bytes.
  uint32_t bytes;
  uint32_t part_bytes;  // Of the first part; the last ones may be shorter.
  uint32_t slice_bytes;
  uint32_t rank;
  uint32_t own_part_at;
  DirectPeer peers[kMaxDirectPeers];  // The other ranks, in order.
};

// The kernel that takes a DirectLaunch, or null unless has_specialised_all_reduce().
const void* direct_kernel(Dtype dtype, int ranks, Algorithm algorithm);

}  // namespace mycoll
