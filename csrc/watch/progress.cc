#include "watch/progress.h"

#include <ranges>

namespace mycoll {
namespace {

// How long a stall must last to count towards a deadlock: long enough for a call that was submitted
// asynchronously to have begun.
constexpr std::chrono::milliseconds kTimeToSettle(500);

// Whether the call blocks the program until every rank makes it. A CUDA call has `blocks_program`
// set only if it is the group's first, which waits for all ranks.
bool is_blocking(const AwaitedCall& awaited, const CallIdentity& call) {
  return awaited.blocks_program &&
         (call.collective == Collective::kBarrier || call.sequence == Sequence::kCuda);
}

// Whether `receiver` cannot finish the call without data from `sender`.
bool depends_on(int receiver, int sender, const CallIdentity& call) {
  switch (call.collective) {
    case Collective::kBroadcast:
    case Collective::kScatter:
      return call.root == sender;
    case Collective::kReduce:
    case Collective::kGather:
    case Collective::kSend:
      return call.root == receiver;
    case Collective::kRecv:
      return false;
    default:
      return true;
  }
}

// Whether `call` certainly comes after the departed rank's last call.
bool comes_after(const Departure& departure, const CallIdentity& call) {
  if (departure.is_exact == 0 || !call.is_numbered()) return false;
  return !departure.last_call.has_call() || call.lead_over(departure.last_call.call()) > 0;
}

std::optional<ErrorRecord> compare(const History& history, int peer, const Signature& theirs) {
  const std::optional<CallRecord> ours = history.find(theirs.call());
  // Their size may be Signature::kSizedByPart, which matches any: a graph can replay a call that
  // their history no longer holds.
  if (!ours || ours->summary == theirs.for_part(ours->summary.bytes)) return std::nullopt;
  return ErrorRecord{ErrorKind::kMismatch, peer, ours->summary, theirs};
}

// Finds that each rank is blocked in a call that the other will make only after its own, as when
// one skips an all_reduce of CUDA tensors and goes on to a barrier. The two calls are in different
// sequences, so comparing calls by number cannot show this.
std::optional<ErrorRecord> find_deadlock(const OwnView& own, int peer, const Progress& theirs) {
  const CallIdentity blocking_call = theirs.blocking_call.call();
  if (!blocking_call.is_numbered() || own.progress.has_begun(blocking_call)) return std::nullopt;
  const std::optional<CallRecord> ahead = own.history.latest(blocking_call.sequence);
  // While our latest call of that sequence is unfinished, the matching one may be queued behind it.
  if (blocking_call.sequence != Sequence::kCuda && ahead && !ahead->took) return std::nullopt;

  for (const Stall& stall : own.stalls) {
    const CallIdentity call = stall.awaited.summary.call();
    if (!call.is_numbered() || call.sequence == blocking_call.sequence) continue;
    // A stalled CUDA call is in the way too, since our barrier would first wait for our kernels.
    const bool is_in_the_way = stall.awaited.blocks_program || call.sequence == Sequence::kCuda;
    if (is_in_the_way && !theirs.has_begun(call) && own.now - stall.since >= kTimeToSettle) {
      return ErrorRecord{ErrorKind::kMismatch, peer, stall.awaited.summary, theirs.blocking_call};
    }
  }
  return std::nullopt;
}

}  // namespace

Progress Progress::of(const History& history, const std::vector<Stall>& stalls) {
  Progress progress{};
  for (int sequence = 0; sequence < kNumberedSequences; ++sequence) {
    history.list_latest(static_cast<Sequence>(sequence), progress.recent.at(sequence));
  }
  for (const Stall& stall : stalls) {
    const CallIdentity call = stall.awaited.summary.call();
    if (!call.is_numbered()) continue;
    progress.stalled.at(static_cast<size_t>(call.sequence)) = stall.awaited.summary;
    if (is_blocking(stall.awaited, call)) progress.blocking_call = stall.awaited.summary;
  }
  for (const CallRecord& record : history.last(1)) progress.last_call = record.summary;
  return progress;
}

bool Progress::has_begun(const CallIdentity& position) const {
  if (!position.is_numbered()) return false;
  const CallIdentity latest = recent.at(static_cast<size_t>(position.sequence))[0].call();
  return latest.lead_over(position) >= 0;
}

bool must_fail(const Departure& departure, int rank, const Signature& summary) {
  const CallIdentity call = summary.call();
  return comes_after(departure, call) || depends_on(departure.rank, rank, call);
}

std::optional<ErrorRecord> find_disagreement(const OwnView& own, int peer, const Progress& theirs) {
  for (int sequence = 0; sequence < kNumberedSequences; ++sequence) {
    if (auto found = compare(own.history, peer, theirs.stalled.at(sequence))) return found;
    for (const Signature& summary : std::views::reverse(theirs.recent.at(sequence))) {
      if (auto found = compare(own.history, peer, summary)) return found;
    }
  }
  return find_deadlock(own, peer, theirs);
}

std::optional<Signature> find_own_blocked_call(const OwnView& own, const Departure& departure) {
  for (const Stall& stall : own.stalls) {
    if (comes_after(departure, stall.awaited.summary.call())) return stall.awaited.summary;
  }
  return std::nullopt;
}

std::optional<Signature> find_blocked_call(const OwnView& own, const Departure& departure,
                                           const Progress& theirs) {
  for (const Signature& summary : theirs.stalled) {
    const CallIdentity call = summary.call();
    if (call.is_numbered() && !own.progress.has_begun(call) &&
        must_fail(departure, own.rank, summary)) {
      return summary;
    }
  }
  return std::nullopt;
}

}  // namespace mycoll
