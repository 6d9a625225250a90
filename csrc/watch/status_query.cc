#include "watch/status_query.h"

#include <algorithm>
#include <iterator>

namespace mycoll {
namespace {

// For a departed rank, those who answer may have seen different calls last.
bool supersedes(const Answer& answer, const Answer& other) {
  if (!answer.is_departed() || !other.is_departed()) return answer.standing < other.standing;
  if (answer.is_exact != other.is_exact) return answer.is_exact > other.is_exact;
  if (!answer.call.has_call() || !other.call.has_call()) return answer.call.has_call();
  const std::optional<int32_t> lead = answer.call.call().lead_over(other.call.call());
  if (!lead) return answer.figure > other.figure;
  return lead > 0 || (lead == 0 && answer.call.bytes < other.call.bytes);  // One with a size.
}

Answer waiting_in(Standing standing, const Stall& stall) {
  const CallIdentity call = stall.subject.summary.call();
  return {standing, 0, call.is_message() ? stall.peer : 0, 0, stall.subject.summary};
}

}  // namespace

Signature Concern::subject() const {
  // A message that was left over from an earlier call shows where the ranks parted.
  const bool is_left_over = incident.ours.call().lead_over(incident.theirs.call()) > 0;
  return is_left_over ? incident.theirs : incident.ours;
}

std::strong_ordering Concern::compare(const Concern& other) const {
  // The earliest call is the likeliest cause, and a collective tells more than a message.
  const auto key = [](const Concern& concern) {
    const CallIdentity call = concern.subject().call();
    const uint32_t earliness = call.is_numbered() ? ~call.number : 0;
    return std::tuple(concern.incident.trouble, concern.survey, earliness, -concern.finder,
                      concern.incident.peer, concern.incident.ours.identity);
  };
  return key(*this) <=> key(other);
}

Answer Answer::for_departed(const Departure& departure) {
  return {departure.has_left != 0 ? Standing::kLeft : Standing::kExited, departure.is_exact, 0,
          departure.known_calls, departure.last_call};
}

Answer Answer::of(const OwnView& own, const Concern& concern) {
  if (!concern.is_fault()) return for_survey(own.progress.waited_ns);
  const CallIdentity subject = concern.subject().call();
  const Stall* in_same_order = nullptr;
  for (const Stall& stall : own.stalls) {
    const CallIdentity call = stall.subject.summary.call();
    const std::optional<int32_t> lead = call.lead_over(subject);
    const bool is_set_up = call.order == Order::kSetUp && subject.order == Order::kSetUp;
    if (lead == 0 || is_set_up) return waiting_in(Standing::kWaiting, stall);
    if (lead) in_same_order = &stall;
  }
  if (subject.order == Order::kSetUp) return {Standing::kMade, 0, 0, 0, {}};

  if (own.progress.has_begun(subject)) {
    // Its GPU is not where its host is.
    if (in_same_order != nullptr && concern.incident.trouble == Trouble::kTimeout) {
      return waiting_in(Standing::kElsewhere, *in_same_order);
    }
    const std::optional<CallRecord> record = own.history.find(subject);
    const bool is_in_it = record && !record->took && subject.order != Order::kCuda;
    return {is_in_it ? Standing::kWaiting : Standing::kMade, 0, 0, 0,
            record ? record->summary : Signature{}};
  }
  for (const Stall& stall : own.stalls) {
    // One that has yet to finish its set-up or an earlier call is late, and does not disagree.
    const CallIdentity call = stall.subject.summary.call();
    const bool is_on_its_way =
        call.order == Order::kSetUp || call.lead_over(subject).value_or(0) < 0;
    if (!is_on_its_way || concern.incident.trouble != Trouble::kMismatch)
      return waiting_in(Standing::kElsewhere, stall);
  }
  return {Standing::kBehind, 0, 0, 0, own.progress.last_call};
}

void RollCall::add(int rank, const Answer& answer) {
  answers.try_emplace(answer, answered.group_size()).first->second.insert(rank);
  answered.insert(rank);
  trim();
}

void RollCall::merge(const RollCall& other) {
  answered.insert(other.answered);
  for (const auto& [answer, ranks] : other.answers) {
    answers.try_emplace(answer, ranks).first->second.insert(ranks);
  }
  trim();
}

void RollCall::trim() {
  while (answers.size() > kMaxAnswers) answers.erase(std::prev(answers.end(), 2));
}

std::vector<std::optional<Answer>> RollCall::by_rank() const {
  std::vector<std::optional<Answer>> held(answered.group_size());
  for (const auto& [answer, ranks] : answers) {
    for (const int rank : ranks.members()) {
      std::optional<Answer>& earlier = held[rank];
      if (!earlier || supersedes(answer, *earlier)) earlier = answer;
    }
  }
  return held;
}

bool RollCall::is_complete() const {
  if (!answered.outsiders().empty()) return false;
  // A rank that is a little late should still get to say what it called.
  return concern.incident.trouble != Trouble::kMismatch ||
         std::ranges::none_of(by_rank(), [](const std::optional<Answer>& answer) {
           return answer && answer->standing == Standing::kBehind;
         });
}

}  // namespace mycoll
