#include "watch/fault_detector.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "watch/watchdog.h"

namespace mycoll {
namespace {

using namespace std::chrono_literals;

// Progress alone is not worth more frequent bulletins.
constexpr Duration kPostInterval = 250ms;

// A timeout blames those who stay silent, so it gives them longer.
Duration time_to_answer(Trouble trouble) {
  return trouble == Trouble::kMismatch || trouble == Trouble::kPeerGone ? 600ms : 1000ms;
}

}  // namespace

Sentry::Sentry(Neighbours& neighbours, const HostPages& pages)
    : neighbours_(neighbours),
      roster_(neighbours.roster()),
      page_(pages.own()),
      grapevine_(neighbours, pages) {}

History::Ticket Sentry::note_call(const Signature& summary, uint64_t bytes) {
  page_.last_identity.store(summary.identity, std::memory_order_relaxed);
  page_.last_bytes.store(summary.bytes, std::memory_order_relaxed);
  return history_.begin(summary, bytes);
}

void Sentry::raise(const Incident& incident) {
  const std::scoped_lock lock(mutex_);
  raise(incident, roster_.rank, Clock::now());
}

void Sentry::raise(const Incident& incident, int finder, Clock::time_point now) {
  if (roll_ && roll_->concern.incident.trouble >= incident.trouble) return;
  std::string detail;
  if (incident.trouble == Trouble::kPeerGone && incident.peer != kAnyRank) {
    detail = fate_of(incident.peer);
    if (detail.empty()) detail = "has ended";  // As others have told us.
  } else if (incident.trouble == Trouble::kTimeout && neighbours_.network() != nullptr) {
    detail = neighbours_.network()->account_of(incident.peer);
  }
  const auto timeout = static_cast<int64_t>(std::atomic_ref(page_.status.timeout_ns).load());
  open({{incident, finder, 0, timeout}, std::move(detail), roster_.ranks}, now);
  Watchdog::instance().wake();
}

void Sentry::open(RollCall roll, Clock::time_point now) {
  if (!has_fault()) troubled_since_ = now;
  closes_at_ = now + time_to_answer(roll.concern.incident.trouble);
  roll_ = std::move(roll);
  own_standing_.reset();
}

std::optional<Report> Sentry::look() {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  const bool has_news = take_news(now);

  // A thread that has given up no longer shows its stall.
  const std::vector<Stall> stalls = waits_.as_of(has_fault() ? troubled_since_ : now);
  Progress progress = Progress::of(history_, stalls);
  progress.waited_ns = waited().count();
  const OwnView own{roster_.rank, history_, stalls, progress, now};
  if (has_news || !stalls.empty() || progress != posted_.progress) inspect(own);
  if (roll_) answer(*roll_, own);
  post(progress, now);

  if (!roll_ || is_open(now)) return std::nullopt;
  if (has_fault()) return report_on(*roll_, roster_, neighbours_.processes());
  if (now > closes_at_ + 1s) {  // By then, all have seen the survey's result.
    last_survey_ = roll_->concern.survey;
    roll_.reset();
  }
  return std::nullopt;
}

bool Sentry::is_calling_roll() const {
  const std::scoped_lock lock(mutex_);
  return is_open(Clock::now());
}

bool Sentry::take_news(Clock::time_point now) {
  std::map<int, Bulletin> news = grapevine_.news();
  const bool knew_departure = knows_departure_;
  for (auto& [rank, bulletin] : news) {
    if (bulletin.departure) learn_of(*bulletin.departure);
    std::optional<RollCall>& theirs = bulletin.roll;
    if (!theirs || (!theirs->concern.is_fault() && theirs->concern.survey <= last_survey_))
      continue;
    if (!roll_ || std::is_gt(theirs->concern.compare(roll_->concern))) {
      open(std::move(*theirs), now);
    } else if (theirs->concern == roll_->concern) {
      roll_->merge(*theirs);
    }
  }
  for (const int rank : grapevine_.watched()) {
    if (knows_departure_) break;
    if (const std::optional<Departure> departure = departure_of(rank)) learn_of(*departure);
  }
  return !news.empty() || knows_departure_ != knew_departure;
}

void Sentry::learn_of(const Departure& departure) {
  if (knows_departure_) return;
  departure_ = departure;
  knows_departure_ = true;
}

std::optional<Departure> Sentry::departure_of(int rank) const {
  std::optional<Departure> departure = grapevine_.departure_of(rank);
  if (!departure || departure->is_exact != 0) return departure;
  // Its data does not show the whole call's size, but it has agreed with ours.
  Signature& last = departure->last_call;
  const std::optional<CallRecord> ours = history_.find(last.call());
  if (ours && ours->summary.identity == last.identity && last.bytes == Signature::kSizedByPart) {
    last = ours->summary;
  }
  return departure;
}

void Sentry::inspect(const OwnView& own) {
  const auto miss = [&](const std::optional<Signature>& call, int finder) {
    if (call) raise({Trouble::kPeerGone, departure_.rank, *call, {}}, finder, own.now);
  };
  if (knows_departure_) miss(find_own_doomed_call(own, departure_), own.rank);
  for (const auto& [rank, theirs] : grapevine_.progress()) {
    if (const auto incident = find_disagreement(own, rank, theirs)) {
      raise(*incident, own.rank, own.now);
    }
    if (knows_departure_ && rank != departure_.rank) {
      miss(find_doomed_call(own, departure_, theirs), rank);
    }
  }
}

void Sentry::answer(RollCall& roll, const OwnView& own) {
  const Answer ours = Answer::of(own, roll.concern);
  if (!own_standing_ || ours.standing < *own_standing_) {
    roll.add(own.rank, ours);
    own_standing_ = ours.standing;
  }

  std::vector<int> wards = grapevine_.watched();
  const int suspect = roll.concern.incident.peer;
  if (roll.concern.is_fault() && suspect != kAnyRank) wards.push_back(suspect);
  for (const int rank : wards) {
    const std::optional<Departure> departure = departure_of(rank);
    if (!departure) continue;
    if (roll.concern.is_fault()) {
      roll.add(rank, Answer::for_departed(*departure));
    } else if (!roll.answered.contains(rank) && grapevine_.progress().contains(rank)) {
      roll.add(rank, Answer::for_survey(grapevine_.progress().at(rank).waited_ns));
    }
  }
}

void Sentry::post(const Progress& progress, Clock::time_point now) {
  const bool is_urgent = roll_ != posted_.roll || (knows_departure_ && !posted_.departure);
  if (!is_urgent && (progress == posted_.progress || now < posted_at_ + kPostInterval)) return;
  posted_ = {progress, knows_departure_ ? std::optional(departure_) : std::nullopt, roll_};
  posted_at_ = now;
  grapevine_.post(posted_);
}

Duration Sentry::waited() const {
  const Duration on_gpu(std::atomic_ref(page_.status.cuda_waited_ns).load());
  return std::max(waits_.total() + on_gpu - forgotten_wait_.load(), Duration::zero());
}

std::optional<Straggler> Sentry::survey() {
  std::unique_lock lock(mutex_);
  const Clock::time_point start = Clock::now();
  if (!has_fault() && !is_open(start)) {
    const uint32_t number = (roll_ ? roll_->concern.survey : last_survey_) + 1;
    open({{{}, roster_.rank, number, 0}, "", roster_.ranks}, start);
    Watchdog::instance().wake();
  }
  // Another rank's survey may replace this one, and serves as well.
  while (is_open(Clock::now()) && Clock::now() < start + 2 * time_to_answer(Trouble::kNone)) {
    lock.unlock();
    std::this_thread::sleep_for(1ms);
    lock.lock();
  }
  if (!roll_ || has_fault() || roll_->answers.size() < 2) return std::nullopt;

  const auto& [least, ranks] = *roll_->answers.begin();
  const std::vector<int> stragglers = ranks.members();
  if (stragglers.empty()) return std::nullopt;
  return Straggler{stragglers[0], Duration(roll_->answers.rbegin()->first.figure - least.figure)};
}

void Sentry::sign_off() {
  const std::scoped_lock lock(mutex_);
  Progress progress = Progress::of(history_, {});
  progress.waited_ns = waited().count();
  post(progress, Clock::time_point::max());
}

}  // namespace mycoll
