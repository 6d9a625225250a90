#include "watch/status_query.h"

#include <algorithm>
#include <iterator>

namespace mycoll {
namespace {

// Whether `answer` holds over `other`, two replies for one rank. The ranks that reply for a
// departed rank may have seen different last calls, and the latest wins.
bool supersedes(const QueryReply& reply, const QueryReply& other) {
  if (!reply.is_departed() || !other.is_departed()) return reply.state < other.state;
  if (reply.is_exact != other.is_exact) return reply.is_exact > other.is_exact;
  if (!reply.call.has_call() || !other.call.has_call()) return reply.call.has_call();
  const std::optional<int32_t> lead = reply.call.call().lead_over(other.call.call());
  if (!lead) return reply.value > other.value;
  // For the same call, a known size wins over Signature::kSizedByPart, which is the largest value.
  return lead > 0 || (lead == 0 && reply.call.bytes < other.call.bytes);
}

QueryReply waiting_in(RankState state, const Stall& stall) {
  const CallIdentity call = stall.awaited.summary.call();
  return {state, 0, call.is_message() ? stall.peer : 0, 0, stall.awaited.summary};
}

}  // namespace

Signature QueryCause::subject() const {
  // If the peer's message is left over from an earlier call, the ranks diverged in that call.
  const bool is_left_over = error.ours.call().lead_over(error.theirs.call()) > 0;
  return is_left_over ? error.theirs : error.ours;
}

std::strong_ordering QueryCause::compare(const QueryCause& other) const {
  // The earliest call is the likeliest cause, and a collective tells more than a send or receive.
  const auto key = [](const QueryCause& cause) {
    const CallIdentity call = cause.subject().call();
    const uint32_t earliness = call.is_numbered() ? ~call.number : 0;
    return std::tuple(cause.error.kind, cause.survey, earliness, -cause.reporter, cause.error.peer,
                      cause.error.ours.identity);
  };
  return key(*this) <=> key(other);
}

QueryReply QueryReply::for_departed(const Departure& departure) {
  return {departure.has_left != 0 ? RankState::kLeft : RankState::kExited, departure.is_exact, 0,
          departure.known_calls, departure.last_call};
}

QueryReply QueryReply::of(const OwnView& own, const QueryCause& cause) {
  if (!cause.is_fault()) return for_survey(own.progress.waited_ns);
  const CallIdentity subject = cause.subject().call();
  const Stall* in_same_sequence = nullptr;
  for (const Stall& stall : own.stalls) {
    const CallIdentity call = stall.awaited.summary.call();
    const std::optional<int32_t> lead = call.lead_over(subject);
    const bool is_set_up =
        call.sequence == Sequence::kSetUp && subject.sequence == Sequence::kSetUp;
    if (lead == 0 || is_set_up) return waiting_in(RankState::kWaiting, stall);
    if (lead) in_same_sequence = &stall;
  }
  if (subject.sequence == Sequence::kSetUp) return {RankState::kMade, 0, 0, 0, {}};

  if (own.progress.has_begun(subject)) {
    // The host has begun the call, but the GPU is stalled in another of the same sequence.
    if (in_same_sequence != nullptr && cause.error.kind == ErrorKind::kTimeout) {
      return waiting_in(RankState::kElsewhere, *in_same_sequence);
    }
    const std::optional<CallRecord> record = own.history.find(subject);
    const bool is_in_it = record && !record->took && subject.sequence != Sequence::kCuda;
    return {is_in_it ? RankState::kWaiting : RankState::kMade, 0, 0, 0,
            record ? record->summary : Signature{}};
  }
  for (const Stall& stall : own.stalls) {
    // A rank that is still in its set-up or in an earlier call is late, and does not disagree.
    const CallIdentity call = stall.awaited.summary.call();
    const bool is_on_its_way =
        call.sequence == Sequence::kSetUp || call.lead_over(subject).value_or(0) < 0;
    if (!is_on_its_way || cause.error.kind != ErrorKind::kMismatch)
      return waiting_in(RankState::kElsewhere, stall);
  }
  return {RankState::kBehind, 0, 0, 0, own.progress.last_call};
}

void StatusQuery::add(int rank, const QueryReply& reply) {
  replies.try_emplace(reply, replied.group_size()).first->second.insert(rank);
  replied.insert(rank);
  trim();
}

void StatusQuery::merge(const StatusQuery& other) {
  replied.insert(other.replied);
  for (const auto& [reply, ranks] : other.replies) {
    replies.try_emplace(reply, ranks).first->second.insert(ranks);
  }
  trim();
}

void StatusQuery::trim() {
  while (replies.size() > kMaxReplies) replies.erase(std::prev(replies.end(), 2));
}

std::vector<std::optional<QueryReply>> StatusQuery::by_rank() const {
  std::vector<std::optional<QueryReply>> held(replied.group_size());
  for (const auto& [reply, ranks] : replies) {
    for (const int rank : ranks.members()) {
      std::optional<QueryReply>& earlier = held[rank];
      if (!earlier || supersedes(reply, *earlier)) earlier = reply;
    }
  }
  return held;
}

bool StatusQuery::is_complete() const {
  if (!replied.non_members().empty()) return false;
  // After a mismatch, wait for ranks that are a little late, so that the report lists their calls.
  return cause.error.kind != ErrorKind::kMismatch ||
         std::ranges::none_of(by_rank(), [](const std::optional<QueryReply>& reply) {
           return reply && reply->state == RankState::kBehind;
         });
}

}  // namespace mycoll
