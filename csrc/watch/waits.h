#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <vector>

#include "base/clock.h"
#include "base/layout/signature.h"

namespace mycoll {

// The call for whose sake a rank waits.
struct AwaitedCall {
  Signature summary;
  bool blocks_program = false;  // The program can make no other call until this one is over.

  static AwaitedCall start_up() { return {{CallIdentity{.sequence = Sequence::kSetUp}.pack(), 0}}; }
};

struct Stall {
  AwaitedCall awaited;
  int peer;
  Clock::time_point since;
};

// The rank that has waited least, and so is the one that the others wait for.
struct Straggler {
  int rank;
  Duration delay;  // How much longer the rank that has waited most has.
};

// What a rank is waiting for now, and how long it has waited so far. Thread-safe.
//
// Waiters show their stall again and again, and it fades once they stop. So a wait that is short,
// as nearly all are, costs nothing here.
class Waits {
 public:
  void show(const AwaitedCall& awaited, int peer);
  // Those that had not faded by then: at most one of each order, and one message.
  [[nodiscard]] std::vector<Stall> as_of(Clock::time_point time) const;

  // Time that several threads have waited at once counts once.
  void add(Clock::time_point from, Clock::time_point to);
  [[nodiscard]] Duration total() const { return Duration(total_ns_); }

 private:
  struct Shown {
    Stall stall{};
    Clock::time_point expires_at = Clock::time_point::min();
  };

  mutable std::mutex mutex_;
  std::array<Shown, kNumberedSequences + 1> shown_;  // The last is for all that has no number.
  std::atomic<Clock::time_point> counted_until_ = Clock::time_point::min();
  std::atomic<int64_t> total_ns_ = 0;
};

}  // namespace mycoll
