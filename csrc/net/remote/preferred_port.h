#pragma once

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "net/rdma_ports.h"

namespace mycoll {

// The first RDMA port that a connection has used. Says when to leave it, and when to go back.
class PreferredPort {
 public:
  // Records that the connection now runs on `port`, or by TCP if that is null.
  void note_use_of(const RdmaPort* port) {
    if (preferred_ == nullptr) preferred_ = port;
    is_in_use_ = port == preferred_;
    pause_ = is_in_use_ ? Duration::zero() : std::clamp(2 * pause_, kFirstPause, kLongestPause);
    next_try_ = deadline_after(pause_);
  }

  // Whether to try the port again: it has come up, or its path has had time to heal. Throws a
  // LinkError if the connection runs on it and it has gone down. Cheap enough for every poll.
  bool is_worth_a_try(const Log& log) {
    if (preferred_ == nullptr || ++polls_ % kPollsPerCheck != 0) return false;
    const bool is_down = is_reported_down(*preferred_, log);
    const bool was_down = std::exchange(is_down_, is_down);
    if (is_down && is_in_use_)
      throw LinkError(concat("its RDMA port ", preferred_->name, " is down"));
    if (is_down || is_in_use_ || (!was_down && Clock::now() < next_try_)) return false;
    next_try_ = Clock::time_point::max();
    return true;
  }

 private:
  static constexpr uint32_t kPollsPerCheck = 16;
  // A try that fails holds up the connection for a second or two, so the pauses grow.
  static constexpr Duration kFirstPause = std::chrono::seconds(5);
  static constexpr Duration kLongestPause = std::chrono::minutes(5);

  const RdmaPort* preferred_ = nullptr;  // Null if the connection has never used RDMA.
  bool is_in_use_ = false;
  bool is_down_ = false;
  Duration pause_{};
  Clock::time_point next_try_;
  uint32_t polls_ = 0;
};

}  // namespace mycoll
