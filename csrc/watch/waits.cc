#include "watch/waits.h"

#include <algorithm>

namespace mycoll {
namespace {

constexpr std::chrono::milliseconds kStallLifetime(200);

std::atomic<Clock::time_point> last_cuda_stall = Clock::time_point::min();

}  // namespace

void note_cuda_stall() { last_cuda_stall = Clock::now(); }

bool has_cuda_stall() { return last_cuda_stall.load() > Clock::now() - kStallLifetime; }

void Waits::renew_stall(const AwaitedCall& awaited, int peer) {
  const CallIdentity call = awaited.summary.call();
  const Clock::time_point now = Clock::now();

  const std::scoped_lock lock(mutex_);
  Entry& entry =
      entries_.at(call.is_numbered() ? static_cast<size_t>(call.sequence) : kNumberedSequences);
  const bool goes_on = now < entry.expires_at && entry.stall.awaited.summary == awaited.summary;
  entry = {{awaited, peer, goes_on ? entry.stall.since : now}, now + kStallLifetime};
}

std::vector<Stall> Waits::as_of(Clock::time_point time) const {
  std::vector<Stall> stalls;
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (time < entry.expires_at) stalls.push_back(entry.stall);
  }
  return stalls;
}

void Waits::add(Clock::time_point from, Clock::time_point to) {
  Clock::time_point counted = counted_until_;
  while (counted < to) {
    if (!counted_until_.compare_exchange_weak(counted, to)) continue;
    total_ns_ += (to - std::max(from, counted)).count();
    return;
  }
}

}  // namespace mycoll
