#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "base/layout/signature.h"

namespace mycoll {

// One call in the history.
struct CallRecord {
  Signature summary;  // Has the size that all ranks must agree on, if there is one.
  uint64_t bytes;     // The larger of this rank's input and output.
  Clock::time_point began;
  // Empty until the call ends, and always for a CUDA call, whose end the host does not see.
  std::optional<Duration> took;
};

// Sums over a rank's calls, for its statistics.
struct CallTotals {
  uint64_t calls = 0;
  uint64_t bytes = 0;
  Duration time{};  // Of the calls that have ended, plus what History::add_time() has added.
};

// A rank's latest calls in one group. Thread-safe.
class History {
 public:
  // How many calls are kept of each numbered Sequence, and how many sends and receives. A host can
  // run a thousand launches ahead of its GPU, and must still know the call in which the GPU is
  // stuck.
  static constexpr size_t kKept = 2048;

  // Identifies a record for end().
  struct Ticket {
    size_t track;
    uint64_t index;
  };

  // Records that a call begins now. The calls of a sequence must come in order, without gaps.
  Ticket begin(const Signature& summary, uint64_t bytes);
  // Records that the ticket's call has ended now, unless its record has been overwritten.
  void end(const Ticket& ticket);
  // Adds to the total time, for a call whose end the host does not see.
  void add_time(Duration time);

  // This rank's call with the sequence and number of `position`. Empty if it is yet to come or no
  // longer kept, or if `position` is not numbered.
  [[nodiscard]] std::optional<CallRecord> find(const CallIdentity& position) const;
  // The latest call of `sequence`. Empty if there has been none.
  [[nodiscard]] std::optional<CallRecord> latest(Sequence sequence) const;
  // Fills `summaries` with the latest calls of `sequence`, newest first. Leaves spare entries
  // alone.
  void list_latest(Sequence sequence, std::span<Signature> summaries) const;
  // The latest `count` calls of any kind, oldest first.
  [[nodiscard]] std::vector<CallRecord> last(size_t count) const;
  [[nodiscard]] CallTotals totals() const;
  void reset_totals();

 private:
  // A ring of the latest kKept calls of one sequence.
  struct Track {
    std::vector<CallRecord> ring;
    uint64_t count = 0;

    // The record `steps` calls before the latest. Null if the ring does not reach that far back.
    [[nodiscard]] const CallRecord* before_latest(uint64_t steps) const {
      return steps < ring.size() ? &ring[(count - 1 - steps) % kKept] : nullptr;
    }
  };

  [[nodiscard]] const Track& track_of(Sequence sequence) const {
    return tracks_.at(static_cast<size_t>(sequence));
  }

  mutable std::mutex mutex_;
  std::array<Track, kNumberedSequences + 1> tracks_;  // The last is for sends and receives.
  CallTotals totals_;
};

}  // namespace mycoll
