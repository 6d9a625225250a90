// A question to all ranks, and their answers so far.
//
// Each rank adds its own answer and merges those that its neighbours show. Merging twice, or in
// another order, gives the same result, so no rank leads and any may be missing.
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

// Why the roll is called. With ErrorKind::kNone it is a survey of how long ranks have waited.
struct QueryCause {
  static constexpr size_t kMaxDetail = 512;

  ErrorRecord error;
  int32_t finder;   // Whose call `incident.ours` is.
  uint32_t survey;  // Counts up, so that a new one replaces the last.
  int64_t timeout_ns;

  [[nodiscard]] bool is_fault() const { return error.kind != ErrorKind::kNone; }
  // The call that ranks are asked about.
  [[nodiscard]] Signature subject() const;
  // All ranks settle on the greatest of the concerns that arise at once.
  [[nodiscard]] std::strong_ordering compare(const QueryCause& other) const;
  bool operator==(const QueryCause& other) const { return std::is_eq(compare(other)); }
};

// Where a rank stands towards the subject. Of several answers for one rank, the first listed holds.
enum class RankState : uint16_t {
  kExited,     // Others answer for it, with its last call.
  kLeft,       // The same.
  kWaiting,    // It is in the call.
  kMade,       // It has finished the call, or for all that its host can tell, only enqueued it.
  kElsewhere,  // It waits in another call.
  kBehind,     // It has not come to the call yet, and answers with its last.
};

struct QueryReply {
  RankState state;
  uint16_t is_exact;  // As in Departure.
  int32_t peer;       // For whom it waits, if that is in a message.
  int64_t figure;     // In a survey, the nanoseconds waited. For a departed rank, `known_calls`.
  Signature call;

  static QueryReply for_survey(int64_t waited_ns) {
    return {RankState::kMade, 0, 0, waited_ns, {}};
  }
  static QueryReply for_departed(const Departure& departure);
  static QueryReply of(const OwnView& own, const QueryCause& cause);

  [[nodiscard]] bool is_departed() const { return state <= RankState::kLeft; }
  bool operator==(const QueryReply&) const = default;
  bool operator<(const QueryReply& other) const { return key() < other.key(); }

 private:
  [[nodiscard]] std::tuple<RankState, int64_t, uint16_t, uint64_t, uint64_t, int32_t> key() const {
    return {state, figure, is_exact, call.identity, call.bytes, peer};
  }
};

struct StatusQuery {
  // Beyond this many different answers, the least and the very greatest are kept.
  static constexpr size_t kMaxAnswers = 24;

  StatusQuery(const QueryCause& cause, std::string detail, int ranks)
      : cause(cause), detail(std::move(detail)), answered(ranks) {}

  void add(int rank, const QueryReply& answer);
  // `other` must have the same concern.
  void merge(const StatusQuery& other);

  // By rank, the answer that holds. Empty for ranks that gave none, or one that was dropped.
  [[nodiscard]] std::vector<std::optional<QueryReply>> by_rank() const;
  // Whether waiting for more answers is pointless.
  [[nodiscard]] bool is_complete() const;

  bool operator==(const StatusQuery&) const = default;

  QueryCause cause;
  std::string detail;  // What the finder knows of the incident's peer, in words.
  RankSet answered;
  std::map<QueryReply, RankSet> answers;

 private:
  void trim();
};

}  // namespace mycoll
