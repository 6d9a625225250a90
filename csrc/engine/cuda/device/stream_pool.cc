#include "engine/cuda/device/stream_pool.h"

#include <algorithm>

namespace mycoll {
namespace {

constexpr int kLeastStreams = 32;
constexpr int kMostStreams = 128;  // No GPU runs more kernels than this at once.

bool is_idle(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cuda::check(cudaStreamIsCapturing(stream, &capture), "cudaStreamIsCapturing");
  return capture == cudaStreamCaptureStatusNone && cudaStreamQuery(stream) != cudaErrorNotReady;
}

}  // namespace

void StreamPool::expect(int users) {
  const std::scoped_lock lock(mutex_);
  expected_ += users;
}

void StreamPool::fill() {
  const std::scoped_lock lock(mutex_);
  while (lacks_streams()) add();
}

bool StreamPool::is_full() const {
  const std::scoped_lock lock(mutex_);
  return !lacks_streams();
}

bool StreamPool::lacks_streams() const {
  return std::ssize(entries_) < std::clamp(expected_, kLeastStreams, kMostStreams);
}

cuda::Stream StreamPool::lease(const void* user) {
  const std::scoped_lock lock(mutex_);
  auto entry = std::ranges::find(entries_, user, &Entry::user);
  if (entry == entries_.end()) entry = find_free();
  entry->user = user;
  entries_.splice(entries_.end(), entries_, entry);
  return entry->stream;
}

StreamPool::Entries::iterator StreamPool::find_free() {
  const cuda::OutsideCapture outside_capture;
  auto entry = std::ranges::find_if(entries_, [](const Entry& one) {
    return one.stream.use_count() == 1 && is_idle(one.stream.get());
  });
  if (entry != entries_.end()) return entry;
  if (std::ssize(entries_) < kMostStreams) return add();
  entry =
      std::ranges::find_if(entries_, [](const Entry& one) { return is_idle(one.stream.get()); });
  return entry != entries_.end() ? entry : entries_.begin();
}

// High priority, because peers spin until our blocks get their multiprocessors.
StreamPool::Entries::iterator StreamPool::add() {
  return entries_.insert(entries_.end(), {cuda::make_stream(true)});
}

}  // namespace mycoll
