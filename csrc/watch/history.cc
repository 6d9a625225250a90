#include "watch/history.h"

#include <algorithm>

namespace mycoll {

History::Ticket History::begin(const Signature& summary, uint64_t bytes) {
  const CallIdentity call = summary.call();
  const size_t number =
      call.is_numbered() ? static_cast<size_t>(call.sequence) : kNumberedSequences;
  const CallRecord record{summary, bytes, Clock::now(), std::nullopt};

  const std::scoped_lock lock(mutex_);
  Track& track = tracks_.at(number);
  if (track.count < kKept) {
    track.ring.push_back(record);
  } else {
    track.ring[track.count % kKept] = record;
  }
  ++totals_.calls;
  totals_.bytes += bytes;
  return {number, track.count++};
}

void History::end(const Ticket& ticket) {
  const Clock::time_point now = Clock::now();
  const std::scoped_lock lock(mutex_);
  Track& track = tracks_.at(ticket.track);
  if (track.count - ticket.index > kKept) return;
  CallRecord& record = track.ring[ticket.index % kKept];
  record.took = now - record.began;
  totals_.time += now - record.began;
}

std::optional<CallRecord> History::find(const CallIdentity& position) const {
  if (!position.is_numbered()) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  const Track& track = track_of(position.sequence);
  const CallRecord* newest = track.before_latest(0);
  if (newest == nullptr) return std::nullopt;
  const uint32_t steps = newest->summary.call().number - position.number;
  const CallRecord* found = track.before_latest(steps);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

std::optional<CallRecord> History::latest(Sequence sequence) const {
  const std::scoped_lock lock(mutex_);
  const CallRecord* found = track_of(sequence).before_latest(0);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

void History::list_latest(Sequence sequence, std::span<Signature> summaries) const {
  const std::scoped_lock lock(mutex_);
  const Track& track = track_of(sequence);
  for (size_t steps = 0; steps < std::min(summaries.size(), track.ring.size()); ++steps) {
    summaries[steps] = track.before_latest(steps)->summary;
  }
}

std::vector<CallRecord> History::last(size_t count) const {
  std::vector<CallRecord> records;
  std::unique_lock lock(mutex_);
  for (const Track& track : tracks_) {
    for (size_t steps = std::min(count, track.ring.size()); steps > 0; --steps) {
      records.push_back(*track.before_latest(steps - 1));
    }
  }
  lock.unlock();
  std::ranges::stable_sort(records, {}, &CallRecord::began);
  records.erase(records.begin(), records.end() - std::min(count, records.size()));
  return records;
}

void History::add_time(Duration time) {
  const std::scoped_lock lock(mutex_);
  totals_.time += time;
}

CallTotals History::totals() const {
  const std::scoped_lock lock(mutex_);
  return totals_;
}

void History::reset_totals() {
  const std::scoped_lock lock(mutex_);
  totals_ = {};
}

}  // namespace mycoll
