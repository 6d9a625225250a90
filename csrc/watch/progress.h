// How far a rank has come, and what two ranks can conclude by comparing that.
//
// The signatures in message headers show a disagreement only where a message is read. Ranks that
// picked different algorithms may share no link, and ranks that all send or all receive read no
// header. A rank that has ended is noticed only by one that waits for it directly. The functions
// here find those faults out of band.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/layout/status_page.h"
#include "watch/history.h"
#include "watch/waits.h"

namespace mycoll {

// A snapshot of one rank's calls, which it posts to the ranks that watch it. A zeroed signature
// stands for no call.
struct Progress {
  static constexpr size_t kRecent = 8;
  using Recent = std::array<Signature, kRecent>;  // The latest first.

  std::array<Recent, kNumberedSequences> recent;      // By sequence: the latest calls begun.
  std::array<Signature, kNumberedSequences> stalled;  // By sequence: the call that is stalled.
  // A stalled call that blocks the rank's program until every rank makes it.
  Signature blocking_call;
  Signature last_call;  // The latest call of any kind.
  int64_t waited_ns;    // How long the rank has waited for peers in total.

  // Takes a snapshot of this rank, with `waited_ns` left at zero.
  static Progress of(const History& history, const std::vector<Stall>& stalls);
  // Whether the rank has begun the call with the sequence and number of `position`, or a later one.
  [[nodiscard]] bool has_begun(const CallIdentity& position) const;
  bool operator==(const Progress&) const = default;
};

// A rank that has ended. This is no fault until another rank needs it.
struct Departure {
  Signature last_call;  // The rank's last known call.
  // Unless `is_exact`: the sum of its latest known call numbers over all sequences. Of two records
  // for one rank, that with the larger sum is the more recent.
  int64_t known_calls;
  int32_t rank;
  uint16_t has_left;  // Nonzero if it left the group in good order, zero if it just exited.
  uint16_t is_exact;  // Zero if it may have made calls after `last_call`.

  bool operator==(const Departure&) const = default;
};

// Whether a call that `rank` had not begun when the departure became known is bound to fail: the
// departed rank never made it, or could not have finished it without data from `rank`.
bool must_fail(const Departure& departure, int rank, const Signature& summary);

// What this rank knows of itself at one check.
struct OwnView {
  int rank;
  const History& history;
  const std::vector<Stall>& stalls;
  const Progress& progress;
  Clock::time_point now;
};

// Finds a call on which this rank and `peer` disagree, or a pair of calls in which they deadlock.
// Returns it as an ErrorKind::kMismatch; empty if there is none.
std::optional<ErrorRecord> find_disagreement(const OwnView& own, int peer, const Progress& theirs);
// Finds a call in which this rank is stalled, and which the departed rank cannot have made.
std::optional<Signature> find_own_blocked_call(const OwnView& own, const Departure& departure);
// Finds a call in which another rank, whose progress is `theirs`, is stalled, which this rank has
// not begun, and which must_fail() because of the departure.
std::optional<Signature> find_blocked_call(const OwnView& own, const Departure& departure,
                                           const Progress& theirs);

}  // namespace mycoll
