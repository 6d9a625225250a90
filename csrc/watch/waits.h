#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <vector>

#include "base/clock.h"
#include "base/layout/signature.h"

namespace mycoll {

// The call on whose behalf a rank waits, and under which a stall or a fault is reported.
struct AwaitedCall {
  Signature summary;
  bool blocks_program = false;  // The program can make no other call until this one is over.
  // For a CPU call, its Request::timeout. Valid while the call runs.
  const std::atomic<Duration>* timeout = nullptr;

  // Stands for the group's set-up, which is no call of the user's.
  static AwaitedCall start_up() { return {{CallIdentity{.sequence = Sequence::kSetUp}.pack(), 0}}; }
};

// A wait for `peer` that has lasted long enough to be shown to other ranks.
struct Stall {
  AwaitedCall awaited;
  int peer;
  Clock::time_point since;
};

// Records that a CUDA call of this process, in any group, is stalled now.
void note_cuda_stall();
// Whether one has been stalled within the last moment.
bool has_cuda_stall();

// The rank that has waited least, and so is the one that the others wait for.
struct Straggler {
  int rank;
  Duration delay;  // The longest total wait of any rank, minus this rank's.
};

// What a rank is waiting for now, and how long it has waited so far. Thread-safe.
//
// A waiter that has stalled calls renew_stall() repeatedly, and its stall expires 200 ms after the
// last call. So a short wait, as nearly all are, has nothing to register or remove.
class Waits {
 public:
  // Records or renews a stall in which `awaited` waits for `peer`.
  void renew_stall(const AwaitedCall& awaited, int peer);
  // The stalls that had not expired at `time`: at most one for each numbered sequence, and one
  // other.
  [[nodiscard]] std::vector<Stall> as_of(Clock::time_point time) const;

  // Adds an interval to total(). Time that several threads have waited at once counts once.
  void add(Clock::time_point from, Clock::time_point to);
  [[nodiscard]] Duration total() const { return Duration(total_ns_); }

 private:
  struct Entry {
    Stall stall{};
    Clock::time_point expires_at = Clock::time_point::min();
  };

  mutable std::mutex mutex_;
  std::array<Entry, kNumberedSequences + 1>
      entries_;  // By sequence, then one for unnumbered calls.
  std::atomic<Clock::time_point> counted_until_ = Clock::time_point::min();
  std::atomic<int64_t> total_ns_ = 0;
};

}  // namespace mycoll
