// How the interpreter's inner loops reach their operands.
#pragma once

#include "kernels/protocols.cuh"

namespace mycoll::device {

enum class PortKind : uint8_t { kTensor, kStreamedTensor, kSlot, kLlSlot };

// An operand, resolved for one slice.
struct alignas(16) Port {
  std::byte* data;
  uint32_t flag;
  PortKind kind;
  uint8_t peer;  // Its rank. Only for LL, which is for groups on one host.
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

// LL, where slots hold lines. A tensor's pack is fetched into the first of them.
struct LlAccess {
  using Fetched = LlLines;

  __device__ __forceinline__ static LlLines fetch(const Task& task, const Port& port,
                                                  uint32_t index) {
    if (port.kind != PortKind::kLlSlot) return {RaggedAccess::fetch(task, port, index), {}};
    return LlLines::load(port.data + LlLines::offset_of(index));
  }
  __device__ __forceinline__ static Pack take(const Task& task, const Port& port, uint32_t index,
                                              LlLines lines) {
    if (port.kind != PortKind::kLlSlot) return lines.low;
    if (lines.carry(port.flag)) return lines.payload();
    const std::byte* address = port.data + LlLines::offset_of(index);
    task.failed |= !await_lines(task.launch, task.signature, port.peer, address, port.flag);
    return LlLines::load(address).payload();
  }
  __device__ __forceinline__ static void put(const Task& task, const Port& port, uint32_t index,
                                             Pack pack) {
    if (port.kind != PortKind::kLlSlot) return RaggedAccess::put(task, port, index, pack);
    LlLines::store(port.data + LlLines::offset_of(index), pack, port.flag);
  }

 private:
  // Out of line because it is rare: the header has already arrived.
  __device__ __noinline__ static bool await_lines(const LaunchHeader& launch,
                                                  const Signature& signature, uint32_t peer,
                                                  const std::byte* address, uint32_t flag) {
    return wait_for(launch, signature, peer, [&] { return LlLines::load(address).carry(flag); });
  }
};

}  // namespace mycoll::device
