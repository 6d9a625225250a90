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

// Why the roll is called. With Trouble::kNone it is a survey of how long ranks have waited.
struct Concern {
  static constexpr size_t kMaxDetail = 512;

  Incident incident;
  int32_t finder;   // Whose call `incident.ours` is.
  uint32_t survey;  // Counts up, so that a new one replaces the last.
  int64_t timeout_ns;

  [[nodiscard]] bool is_fault() const { return incident.trouble != Trouble::kNone; }
  // The call that ranks are asked about.
  [[nodiscard]] Signature subject() const;
  // All ranks settle on the greatest of the concerns that arise at once.
  [[nodiscard]] std::strong_ordering compare(const Concern& other) const;
  bool operator==(const Concern& other) const { return std::is_eq(compare(other)); }
};

// Where a rank stands towards the subject. Of several answers for one rank, the first listed holds.
enum class Standing : uint16_t {
  kExited,     // Others answer for it, with its last call.
  kLeft,       // The same.
  kWaiting,    // It is in the call.
  kMade,       // It has finished the call, or for all that its host can tell, only enqueued it.
  kElsewhere,  // It waits in another call.
  kBehind,     // It has not come to the call yet, and answers with its last.
};

struct Answer {
  Standing standing;
  uint16_t is_exact;  // As in Departure.
  int32_t peer;       // For whom it waits, if that is in a message.
  int64_t figure;     // In a survey, the nanoseconds waited. For a departed rank, `known_calls`.
  Signature call;

  static Answer for_survey(int64_t waited_ns) { return {Standing::kMade, 0, 0, waited_ns, {}}; }
  static Answer for_departed(const Departure& departure);
  static Answer of(const OwnView& own, const Concern& concern);

  [[nodiscard]] bool is_departed() const { return standing <= Standing::kLeft; }
  bool operator==(const Answer&) const = default;
  bool operator<(const Answer& other) const { return key() < other.key(); }

 private:
  [[nodiscard]] std::tuple<Standing, int64_t, uint16_t, uint64_t, uint64_t, int32_t> key() const {
    return {standing, figure, is_exact, call.identity, call.bytes, peer};
  }
};

struct RollCall {
  // Beyond this many different answers, the least and the very greatest are kept.
  static constexpr size_t kMaxAnswers = 24;

  RollCall(const Concern& concern, std::string detail, int ranks)
      : concern(concern), detail(std::move(detail)), answered(ranks) {}

  void add(int rank, const Answer& answer);
  // `other` must have the same concern.
  void merge(const RollCall& other);

  // By rank, the answer that holds. Empty for ranks that gave none, or one that was dropped.
  [[nodiscard]] std::vector<std::optional<Answer>> by_rank() const;
  // Whether waiting for more answers is pointless.
  [[nodiscard]] bool is_complete() const;

  bool operator==(const RollCall&) const = default;

  Concern concern;
  std::string detail;  // What the finder knows of the incident's peer, in words.
  RankSet answered;
  std::map<Answer, RankSet> answers;

 private:
  void trim();
};

}  // namespace mycoll
