#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "base/clock.h"
#include "base/layout/coding.h"

namespace mycoll {

// The payload that a rank has sent to other hosts.
struct Traffic {
  uint64_t plain_bytes = 0;
  uint64_t wire_bytes = 0;  // After coding.
};

// Counts what a rank sends over the network, and measures the rate at which the network takes it.
//
// That rate is the bytes delivered, over the time for which some were waiting to be. It thus
// reflects shaping, congestion and other ranks' use of the same NIC, none of which a nominal speed
// shows, and leaves out the time in which we had nothing to send. Thread-safe.
class TrafficMeter {
 public:
  // A network counts as slow below `fast_from`, in MB/s, and until it has been measured.
  explicit TrafficMeter(uint32_t fast_from) : fast_from_(1e6 * fast_from) {}

  void count_sent(const PayloadSize& size);
  [[nodiscard]] Traffic sent() const { return {plain_bytes_, wire_bytes_}; }
  void reset_sent() { plain_bytes_ = wire_bytes_ = 0; }

  // Records a look at one connection at time `now`: `delivered` bytes have been acknowledged since
  // the previous look, and its oldest unacknowledged ones were sent at `waiting_since`. That is
  // `now` if there are none.
  void observe(uint64_t delivered, Clock::time_point waiting_since, Clock::time_point now);
  [[nodiscard]] bool is_slow() const { return is_slow_.load(std::memory_order_relaxed); }

 private:
  double fast_from_;  // In bytes a second.
  std::atomic<uint64_t> plain_bytes_ = 0;
  std::atomic<uint64_t> wire_bytes_ = 0;
  std::atomic<bool> is_slow_ = true;

  std::mutex mutex_;  // Guards the members below.
  // The sample being taken.
  uint64_t delivered_ = 0;
  Duration busy_{};
  // The end of the latest time added to `busy_`, so that connections' waits count once if they
  // overlap.
  Clock::time_point counted_until_;
  bool was_last_sample_slow_ = true;
};

}  // namespace mycoll
