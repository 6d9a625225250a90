// How the interpreter's inner loops reach their operands.
#pragma once

#include "kernels/cuda/protocols.cuh"

namespace mycoll::device {

// The memory behind a port: a tensor, a tensor accessed with the evict-first cache hint, a Simple
// slot, or an LL or LL128 slot, whose data is interleaved with flags.
enum class PortKind : uint8_t { kTensor, kStreamedTensor, kSlot, kFlaggedSlot };

// An operand of a step, resolved to the memory of one slice.
struct alignas(16) Port {
  std::byte* data;
  uint32_t flag;  // For a flagged slot: the flag that marks this message's lines.
  uint16_t peer;  // For a flagged slot: the peer's rank.
  PortKind kind;
  bool partial : 1;  // Holds an unfinished reduction, in the wide type.
  bool scaled : 1;   // To be multiplied by PREMUL_SUM's factor.
};
static_assert(sizeof(Port) == kPackBytes);

// One step on one slice, as a thread sees it.
struct Task {
  const LaunchHeader& launch;
  const Signature& signature;
  const Port* ports;  // The sources, then the destinations.
  uint32_t sources;
  uint32_t destinations;
  uint32_t bytes;  // Of the slice, in the tensor's own type.
  bool& failed;    // Set if this thread gives up waiting for a flagged slot.
};

// An access policy (AlignedAccess, RaggedAccess, FlaggedAccess) reads or writes pack `index` of a
// port, where a pack is 16 bytes. Reading is split into `fetch`, which issues the load, and `take`,
// which uses it, so that a thread can have many loads in flight. `load_wide` and `store_wide` are
// for slots of partial sums, which are whole tiles and longer than the task's slice.

// Access for the Simple protocol, if every port is aligned and every pack is whole: the path for
// bulk data.
struct AlignedAccess {
  using Fetched = Pack;

  __device__ __forceinline__ static Pack fetch(const Task& /*task*/, const Port& port,
                                               uint32_t index) {
    const std::byte* address = port.data + index * kPackBytes;
    return port.kind == PortKind::kStreamedTensor ? load_streaming(address) : load_pack(address);
  }
  __device__ __forceinline__ static Pack take(const Task& /*task*/, const Port& /*port*/,
                                              uint32_t /*index*/, Pack fetched) {
    return fetched;
  }
  __device__ __forceinline__ static void put(const Task& /*task*/, const Port& port, uint32_t index,
                                             Pack pack) {
    std::byte* address = port.data + index * kPackBytes;
    if (port.kind == PortKind::kStreamedTensor) return store_streaming(address, pack);
    store_pack(address, pack);
  }
};

// Access for the Simple protocol, at any alignment and length. Slots are aligned and padded, so
// only tensors need care.
struct RaggedAccess : AlignedAccess {
  __device__ __forceinline__ static Pack fetch(const Task& task, const Port& port, uint32_t index) {
    if (port.kind == PortKind::kSlot) return load_pack(port.data + index * kPackBytes);
    return load_within(port.data, task.bytes, index * kPackBytes);
  }
  __device__ __forceinline__ static void put(const Task& task, const Port& port, uint32_t index,
                                             Pack pack) {
    if (port.kind == PortKind::kSlot) return store_pack(port.data + index * kPackBytes, pack);
    store_within(port.data, task.bytes, index * kPackBytes, pack);
  }
  __device__ __forceinline__ static Pack load_wide(const Task& /*task*/, const Port& port,
                                                   uint32_t index) {
    return load_pack(port.data + index * kPackBytes);
  }
  __device__ __forceinline__ static void store_wide(const Task& /*task*/, const Port& port,
                                                    uint32_t index, Pack pack) {
    store_pack(port.data + index * kPackBytes, pack);
  }
};

// Access for LL and LL128, by the protocol's Cell type. `index` counts threads instead of packs, 32
// to a tile, and all threads of a warp must make each call together.
template <class Cell>
struct FlaggedAccess {
  using Fetched = Cell;

  __device__ __forceinline__ static Cell fetch(const Task& task, const Port& port, uint32_t index) {
    Cell cell{};
    if (port.kind == PortKind::kFlaggedSlot) {
      __syncwarp();
      cell.load_if(true, address_of(port, index));
    } else if (pack_of(index) * kPackBytes < task.bytes) {
      cell.pack = RaggedAccess::fetch(task, port, pack_of(index));
    }
    return cell;
  }
  __device__ __forceinline__ static Pack take(const Task& task, const Port& port, uint32_t index,
                                              Cell cell) {
    if (port.kind != PortKind::kFlaggedSlot) return cell.pack;
    if (!__all_sync(~0U, carries(cell, port.flag))) {
      task.failed |=
          !await_tile(task.launch, task.signature, port.peer, address_of(port, index), port.flag);
      __syncwarp();
      cell.load_if(true, address_of(port, index));
    }
    cell.drop_flags();
    return Cell::whole_of(cell.pack);
  }
  __device__ __forceinline__ static void put(const Task& task, const Port& port, uint32_t index,
                                             Pack pack) {
    if (port.kind != PortKind::kFlaggedSlot) {
      if (pack_of(index) * kPackBytes < task.bytes)
        RaggedAccess::put(task, port, pack_of(index), pack);
      return;
    }
    __syncwarp();
    Cell::send_if(true, address_of(port, index), Cell::share_of(pack), port.flag);
  }
  __device__ __forceinline__ static Pack load_wide(const Task& task, const Port& port,
                                                   uint32_t index) {
    if (port.kind != PortKind::kFlaggedSlot) return RaggedAccess::load_wide(task, port, index);
    return take(task, port, index, fetch(task, port, index));
  }
  __device__ __forceinline__ static void store_wide(const Task& task, const Port& port,
                                                    uint32_t index, Pack pack) {
    if (port.kind != PortKind::kFlaggedSlot)
      return RaggedAccess::store_wide(task, port, index, pack);
    put(task, port, index, pack);
  }

 private:
  __device__ __forceinline__ static bool carries(const Cell& cell, uint32_t flag) {
    return !Cell::has_flag() || cell.difference_from(flag) == 0;
  }
  __device__ __forceinline__ static uint32_t pack_of(uint32_t index) {
    return index / kWarpSize * (Cell::kTileBytes / kPackBytes) + Cell::pack_index();
  }
  __device__ __forceinline__ static std::byte* address_of(const Port& port, uint32_t index) {
    return port.data + (index / kWarpSize * Cell::kWireBytes + index % kWarpSize * kPackBytes);
  }

  // Spins until this thread's cell carries `flag`, and returns false if the wait was given up. Out
  // of line because it is rare: the message's header has already arrived.
  __device__ __noinline__ static bool await_tile(const LaunchHeader& launch,
                                                 const Signature& signature, uint32_t peer,
                                                 const std::byte* address, uint32_t flag) {
    return wait_for(launch, signature, peer, [&] {
      Cell cell{};
      cell.load_if(true, address);
      return carries(cell, flag);
    });
  }
};

}  // namespace mycoll::device
