#include "engine/cuda/zero_copy/allocator.h"

#include <map>
#include <mutex>

#include "base/per_process.h"

namespace mycoll {
namespace {

struct Segments {
  std::mutex mutex;
  std::map<const std::byte*, std::shared_ptr<const DeviceChunk>> by_address;
};

void* allocate_segment(size_t bytes, int device) {
  const cuda::Context context(device);
  const cuda::Context::Scope scope(context);
  const auto chunk = DeviceChunk::create(device, bytes);
  auto& segments = per_process<Segments>();
  const std::scoped_lock lock(segments.mutex);
  segments.by_address.emplace(chunk->data(), chunk);
  return chunk->data();
}

void free_segment(const void* data, int device) {
  const cuda::Context context(device);
  const cuda::Context::Scope scope(context);
  const cuda::OutsideCapture outside_capture;
  // Waits for our kernels, as cudaFree would. That covers the peers' accesses too, since a
  // zero-copy kernel ends only after all peers are done with its buffer.
  cudaDeviceSynchronize();
  auto& segments = per_process<Segments>();
  const std::scoped_lock lock(segments.mutex);
  segments.by_address.erase(static_cast<const std::byte*>(data));
}

}  // namespace

std::shared_ptr<const DeviceChunk> segment_with(const Span& span) {
  auto& segments = per_process<Segments>();
  const std::scoped_lock lock(segments.mutex);
  const auto next = segments.by_address.upper_bound(span.data);
  if (next == segments.by_address.begin()) return nullptr;
  const auto& [begin, chunk] = *std::prev(next);
  return span.data + span.bytes <= begin + chunk->bytes() ? chunk : nullptr;
}

std::optional<int> device_of_segment(const void* data) {
  auto& segments = per_process<Segments>();
  const std::scoped_lock lock(segments.mutex);
  const auto found = segments.by_address.find(static_cast<const std::byte*>(data));
  return found != segments.by_address.end() ? std::optional(found->second->device()) : std::nullopt;
}

}  // namespace mycoll

void* mycoll_allocate(size_t bytes, int device, void* /*stream*/) noexcept try {
  return mycoll::allocate_segment(bytes, device);
} catch (const std::exception&) {
  return nullptr;
}

void mycoll_free(void* data, size_t /*bytes*/, int device, void* /*stream*/) noexcept try {
  mycoll::free_segment(data, device);
} catch (const std::exception&) {
  return;  // The driver has shut down already.
}
