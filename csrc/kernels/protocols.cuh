// The wire protocols: how a message's header and payload lie in a slot.
//
// A line is 16 bytes: data, flag, data, flag. The flag identifies the message, so whoever sees it
// has the data beside it. Headers are always two such lines. Simple sends a plain payload, then a
// fence, then the header. LL sends the payload as lines too, and so needs no fence.
#pragma once

#include "kernels/device_memory.cuh"
#include "kernels/device_wait.cuh"

namespace mycoll::device {

// Never zero, so that it matches neither a fresh nor a cleaned slot.
__device__ __forceinline__ uint32_t flag_of(const LaunchHeader& launch, uint64_t message) {
  return (static_cast<uint32_t>(message) & launch.ll_flag_mask) | 0x80000000U;
}

// Flags repeat. A receiver zeroes each LL slot once per cycle, so no stale line can match.
__device__ __forceinline__ bool cleans_ll_slot(const LaunchHeader& launch, uint64_t message) {
  return message >= kSlotDepth && (message & launch.ll_flag_mask) < kSlotDepth;
}

__device__ __forceinline__ bool has_flag(Pack line, uint32_t flag) {
  return line.y == flag && line.w == flag;
}

__device__ __forceinline__ void write_header(std::byte* header, Signature signature,
                                             uint32_t flag) {
  const auto line = [&](uint64_t word) {
    return Pack{static_cast<uint32_t>(word), flag, static_cast<uint32_t>(word >> 32), flag};
  };
  store_pack(header, line(signature.identity));
  store_pack(header + kPackBytes, line(signature.bytes));
}

// If this returns true, a Simple payload is visible to the thread and whoever it then syncs with.
__device__ __forceinline__ bool try_read_header(const std::byte* header, uint32_t flag,
                                                Signature& signature) {
  const auto* words = reinterpret_cast<const uint64_t*>(header);
  const Pack first = load_pack(header);
  const uint64_t low = load_relaxed(words + 2);
  const uint64_t high = load_acquire(words + 3);
  signature = {first.x | uint64_t{first.z} << 32, (low & 0xffffffffU) | high << 32};
  return has_flag(first, flag) && low >> 32 == flag && high >> 32 == flag;
}

enum class PortKind : uint8_t { kTensor, kStreamedTensor, kSlot, kLlSlot };

// An operand, resolved for one slice.
struct alignas(16) Port {
  std::byte* data;
  uint32_t flag;
  PortKind kind;
  uint8_t peer;
  bool partial;
  bool scaled;
};

// One step on one slice, as a thread sees it.
struct Task {
  const LaunchHeader& launch;
  const Signature& signature;
  const Port* ports;  // The sources, then the destinations.
  uint32_t sources;
  uint32_t destinations;
  uint32_t bytes;
  bool& failed;
};

// The access policies below move pack `index` of a port. Reading is split into `fetch` and `take`
// so that a thread can have many loads in flight before it looks at the first.

// Simple, where every port is aligned and every pack is whole: the path for bulk data.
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

// Simple, for any alignment and length. Slots are aligned and padded, so only tensors need care.
struct RaggedAccess : AlignedAccess {
  __device__ __forceinline__ static Pack fetch(const Task& task, const Port& port, uint32_t index) {
    const std::byte* address = port.data + index * kPackBytes;
    if (is_whole(task, port, index)) return load_pack(address);
    return load_ragged(address, task.bytes - index * kPackBytes);
  }
  __device__ __forceinline__ static void put(const Task& task, const Port& port, uint32_t index,
                                             Pack pack) {
    std::byte* address = port.data + index * kPackBytes;
    if (is_whole(task, port, index)) return store_pack(address, pack);
    store_ragged(address, min(task.bytes - index * kPackBytes, kPackBytes), pack);
  }

 private:
  __device__ __forceinline__ static bool is_whole(const Task& task, const Port& port,
                                                  uint32_t index) {
    return port.kind == PortKind::kSlot ||
           (is_aligned(port.data, kPackBytes) && (index + 1) * kPackBytes <= task.bytes);
  }
};

// LL. A pack becomes two lines, a warp's width apart so that each store instruction is dense.
struct LlAccess {
  struct Fetched {
    Pack low;
    Pack high;
  };

  __device__ __forceinline__ static Fetched fetch(const Task& task, const Port& port,
                                                  uint32_t index) {
    if (port.kind != PortKind::kLlSlot) return {RaggedAccess::fetch(task, port, index), {}};
    return load_lines(line_of(port, index));
  }
  __device__ __forceinline__ static Pack take(const Task& task, const Port& port, uint32_t index,
                                              Fetched lines) {
    if (port.kind != PortKind::kLlSlot) return lines.low;
    if (!has_flag(lines.low, port.flag) || !has_flag(lines.high, port.flag)) {
      const std::byte* line = line_of(port, index);
      task.failed |= !await_lines(task.launch, task.signature, port.peer, line, port.flag);
      lines = load_lines(line);
    }
    return {lines.low.x, lines.low.z, lines.high.x, lines.high.z};
  }
  __device__ __forceinline__ static void put(const Task& task, const Port& port, uint32_t index,
                                             Pack pack) {
    if (port.kind != PortKind::kLlSlot) return RaggedAccess::put(task, port, index, pack);
    std::byte* line = line_of(port, index);
    store_pack(line, {pack.x, port.flag, pack.y, port.flag});
    store_pack(line + kLineGap, {pack.z, port.flag, pack.w, port.flag});
  }

 private:
  static constexpr uint32_t kLineGap = kWarpSize * kPackBytes;

  __device__ __forceinline__ static std::byte* line_of(const Port& port, uint32_t index) {
    return port.data + index / kWarpSize * 2 * kLineGap + index % kWarpSize * kPackBytes;
  }
  __device__ __forceinline__ static Fetched load_lines(const std::byte* line) {
    return {load_pack(line), load_pack(line + kLineGap)};
  }
  // Out of line because it is rare: the header, sent last, has already arrived.
  __device__ __noinline__ static bool await_lines(const LaunchHeader& launch,
                                                  const Signature& signature, int peer,
                                                  const std::byte* line, uint32_t flag) {
    return wait_for(launch, signature, peer, [&] {
      const Fetched lines = load_lines(line);
      return has_flag(lines.low, flag) && has_flag(lines.high, flag);
    });
  }
};

}  // namespace mycoll::device
