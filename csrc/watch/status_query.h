// A query to all ranks about their state, and their replies so far.
//
// Each rank adds its own reply and merges those in the statuses of the ranks that it watches.
// Merging twice, or in another order, gives the same result, so no rank leads and any may be
// missing.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/layout/status_page.h"
#include "watch/progress.h"
#include "watch/rank_set.h"

namespace mycoll {

// Why a query was started: a fault, or with ErrorKind::kNone, a survey of how long ranks have
// waited.
struct QueryCause {
  static constexpr size_t kMaxDetail = 512;  // The most bytes of StatusQuery::detail that are sent.

  ErrorRecord error;
  int32_t reporter;  // The rank whose call `error.ours` is, or that started the survey.
  uint32_t survey;   // The survey's number, so that a new one replaces the last. Zero for a fault.
  int64_t timeout_ns;  // The group's timeout, for the report.

  [[nodiscard]] bool is_fault() const { return error.kind != ErrorKind::kNone; }
  // The call that ranks are asked about: `error.ours`, or `error.theirs` if that is the earlier.
  [[nodiscard]] Signature subject() const;
  // Orders causes by how much they explain. Of queries that arise at once, all ranks adopt the one
  // with the greatest cause.
  [[nodiscard]] std::strong_ordering compare(const QueryCause& other) const;
  bool operator==(const QueryCause& other) const { return std::is_eq(compare(other)); }
};

// A rank's state with respect to the call that a query asks about. Of several replies for one rank,
// the one whose state is listed first holds.
enum class RankState : uint16_t {
  kExited,     // Ended without leaving. Other ranks reply for it, with its last call.
  kLeft,       // Left the group. Other ranks reply for it, with its last call.
  kWaiting,    // Is in the call.
  kMade,       // Has finished the call or, for a CUDA call, at least enqueued it.
  kElsewhere,  // Waits in another call.
  kBehind,     // Has not reached the call yet, and replies with its last call.
};

// One rank's reply to a query. Ranks in the same situation give equal replies, which are stored
// once.
struct QueryReply {
  RankState state;
  uint16_t is_exact;  // For a departed rank, Departure::is_exact.
  int32_t peer;       // The rank that it waits for, if it is stalled in a send or receive.
  // For a departed rank, Departure::known_calls. Otherwise, the nanoseconds waited in a survey, and
  // after a timeout, 1 if the rank has_cuda_stall() outside the call that timed out.
  int64_t value;
  Signature call;  // The call that `state` refers to.

  static QueryReply for_survey(int64_t waited_ns) {
    return {RankState::kMade, 0, 0, waited_ns, {}};
  }
  static QueryReply for_departed(const Departure& departure);
  // This rank's reply to a query with `cause`.
  static QueryReply of(const OwnView& own, const QueryCause& cause);

  [[nodiscard]] bool is_departed() const { return state <= RankState::kLeft; }
  bool operator==(const QueryReply&) const = default;
  bool operator<(const QueryReply& other) const { return key() < other.key(); }

 private:
  [[nodiscard]] std::tuple<RankState, int64_t, uint16_t, uint64_t, uint64_t, int32_t> key() const {
    return {state, value, is_exact, call.identity, call.bytes, peer};
  }
};

// A query with the replies that this rank has collected.
struct StatusQuery {
  // The most distinct replies that are kept. Beyond it, the lowest ones and the single highest
  // stay, since a survey needs both extremes.
  static constexpr size_t kMaxReplies = 24;

  StatusQuery(const QueryCause& cause, std::string detail, int ranks)
      : cause(cause), detail(std::move(detail)), replied(ranks) {}

  void add(int rank, const QueryReply& reply);
  // Adds the replies of `other`, which must have the same cause.
  void merge(const StatusQuery& other);

  // The reply that holds for each rank. Empty for a rank that gave none, or whose reply was
  // dropped.
  [[nodiscard]] std::vector<std::optional<QueryReply>> by_rank() const;
  // Whether all ranks have replied and, for a mismatch, none is still RankState::kBehind.
  [[nodiscard]] bool is_complete() const;

  bool operator==(const StatusQuery&) const = default;

  QueryCause cause;
  std::string detail;                     // What the finder knows of `cause.error.peer`, in words.
  RankSet replied;                        // The ranks with a reply, even one that was dropped.
  std::map<QueryReply, RankSet> replies;  // The ranks that gave each reply.

 private:
  void trim();
};

}  // namespace mycoll
