#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "base/layout/signature.h"

namespace mycoll {

struct CallRecord {
  Signature summary;  // With the size that all ranks must agree on, if there is one.
  uint64_t bytes;     // The larger of this rank's input and output.
  Clock::time_point began;
  std::optional<Duration> took;  // The host does not see a CUDA call end.
};

struct CallTotals {
  uint64_t calls = 0;
  uint64_t bytes = 0;
  Duration time{};  // Of those whose end was noted.
};

// A rank's latest calls in one group. Thread-safe.
class History {
 public:
  // Of each order, and of messages. A host can run a thousand launches ahead of its GPU, and must
  // still know the call in which that is stuck.
  static constexpr size_t kKept = 2048;

  struct Ticket {
    size_t track;
    uint64_t index;
  };

  // Numbered calls must come in their order.
  Ticket begin(const Signature& summary, uint64_t bytes);
  void end(const Ticket& ticket);
  // For a call whose end the host does not see.
  void add_time(Duration time);

  // This rank's call with the same order and number, unless it is yet to come or forgotten.
  [[nodiscard]] std::optional<CallRecord> find(const CallIdentity& position) const;
  [[nodiscard]] std::optional<CallRecord> latest(Sequence sequence) const;
  // Fills the front of `summaries`, the latest first.
  void list_latest(Sequence sequence, std::span<Signature> summaries) const;
  // Of all kinds, the oldest first.
  [[nodiscard]] std::vector<CallRecord> last(size_t count) const;
  [[nodiscard]] CallTotals totals() const;
  void reset_totals();

 private:
  struct Track {
    std::vector<CallRecord> ring;
    uint64_t count = 0;

    // Null if there is none so far back.
    [[nodiscard]] const CallRecord* before_latest(uint64_t steps) const {
      return steps < ring.size() ? &ring[(count - 1 - steps) % kKept] : nullptr;
    }
  };

  [[nodiscard]] const Track& track_of(Sequence sequence) const {
    return tracks_.at(static_cast<size_t>(sequence));
  }

  mutable std::mutex mutex_;
  std::array<Track, kNumberedSequences + 1> tracks_;  // The last is for messages.
  CallTotals totals_;
};

}  // namespace mycoll
