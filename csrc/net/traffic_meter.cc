#include "net/traffic_meter.h"

#include <algorithm>
#include <utility>

namespace mycoll {
namespace {

// A sample must be longer than the bursts that a traffic shaper lets through. On a slow network it
// ends by time instead, once it has the least bytes.
constexpr uint64_t kSampleBytes = 8 << 20;
constexpr uint64_t kLeastSampleBytes = 1 << 20;
constexpr Duration kSampleTime = std::chrono::milliseconds(20);

}  // namespace

void TrafficMeter::count_sent(const PayloadSize& size) {
  plain_bytes_.fetch_add(size.plain, std::memory_order_relaxed);
  wire_bytes_.fetch_add(size.on_wire(), std::memory_order_relaxed);
}

void TrafficMeter::observe(uint64_t delivered, Clock::time_point waiting_since,
                           Clock::time_point now) {
  const std::scoped_lock lock(mutex_);
  delivered_ += delivered;
  if (const Clock::time_point from = std::max(waiting_since, counted_until_); from < now) {
    busy_ += now - from;
    counted_until_ = now;
  }
  if (delivered_ < (busy_ < kSampleTime ? kSampleBytes : kLeastSampleBytes)) return;

  // One slow sample is not enough: a receiver that comes late also holds our bytes up.
  const bool is_slow = static_cast<double>(delivered_) < fast_from_ * in_seconds(busy_);
  is_slow_ = std::exchange(was_last_sample_slow_, is_slow) && is_slow;
  delivered_ = 0;
  busy_ = {};
}

}  // namespace mycoll
