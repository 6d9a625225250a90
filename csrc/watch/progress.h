// How far a rank has come, and what two ranks can conclude by comparing that.
//
// Headers show a disagreement only where a message arrives. Ranks that picked different algorithms
// may share no link, and ranks that all send or all listen read no header. Likewise a rank that is
// gone is missed only by one that waits for it first. These rules close the gaps.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/layout/status_page.h"
#include "watch/history.h"
#include "watch/waits.h"

namespace mycoll {

struct Progress {
  static constexpr size_t kRecent = 8;
  using Recent = std::array<Signature, kRecent>;  // The latest first.

  std::array<Recent, kNumberedSequences> recent;
  std::array<Signature, kNumberedSequences> stalled;
  // A call in which the program is held until every rank makes it.
  Signature blocking_call;
  Signature last_call;
  int64_t waited_ns;

  static Progress of(const History& history, const std::vector<Stall>& stalls);
  [[nodiscard]] bool has_begun(const CallIdentity& position) const;
  bool operator==(const Progress&) const = default;
};

// A rank that has ended. That is no fault until somebody needs it.
struct Departure {
  Signature last_call;
  int64_t known_calls;  // Unless it is exact: the more, the later that call.
  int32_t rank;
  uint16_t has_left;  // In good order.
  uint16_t is_exact;  // Otherwise it may have made later calls.

  bool operator==(const Departure&) const = default;
};

// Whether a call that `rank` had not begun when the departure was known is bound to fail.
bool must_fail(const Departure& departure, int rank, const Signature& summary);

// What a rank knows of itself.
struct OwnView {
  int rank;
  const History& history;
  const std::vector<Stall>& stalls;
  const Progress& progress;
  Clock::time_point now;
};

// A call on which we and `peer` disagree.
std::optional<ErrorRecord> find_disagreement(const OwnView& own, int peer, const Progress& theirs);
// A call of ours in which we wait, and which the departed rank cannot have made.
std::optional<Signature> find_own_blocked_call(const OwnView& own, const Departure& departure);
// A call that another rank has begun, and in which the departed rank would need us.
std::optional<Signature> find_blocked_call(const OwnView& own, const Departure& departure,
                                           const Progress& theirs);

}  // namespace mycoll
