#include "watch/fault_detector.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "watch/watchdog.h"

namespace mycoll {
namespace {

using namespace std::chrono_literals;

// The least time between two statuses that differ only in their Progress.
constexpr Duration kPostInterval = 250ms;

// How long a query waits for replies. A timeout's report blames the ranks that stay silent, so they
// get longer.
Duration time_to_reply(ErrorKind kind) {
  return kind == ErrorKind::kMismatch || kind == ErrorKind::kPeerGone ? 600ms : 1000ms;
}

}  // namespace

FaultDetector::FaultDetector(const GroupInfo& group, const LocalPeers& local_peers,
                             Network* network, ControlMessages& control, const HostPages& pages)
    : group_(group),
      network_(network),
      members_(group.members),
      page_(pages.own()),
      gossip_(group, local_peers, network, control, pages) {}

History::Ticket FaultDetector::record_call(const Signature& summary, uint64_t bytes) {
  page_.last_identity.store(summary.identity, std::memory_order_relaxed);
  page_.last_bytes.store(summary.bytes, std::memory_order_relaxed);
  return history_.begin(summary, bytes);
}

void FaultDetector::raise(const ErrorRecord& error, std::optional<Duration> timeout) {
  const std::scoped_lock lock(mutex_);
  raise(error, members_.rank, Clock::now(), timeout);
}

void FaultDetector::raise(const ErrorRecord& error, int reporter, Clock::time_point now,
                          std::optional<Duration> timeout) {
  if (query_ && query_->cause.error.kind >= error.kind) return;
  std::string detail;
  if (error.kind == ErrorKind::kPeerGone && error.peer != kAnyRank) {
    detail = loss_of(error.peer);
    // We may know of the departure only from another rank's status, which gives no detail.
    if (detail.empty()) detail = "has ended";
  } else if (error.kind == ErrorKind::kTimeout && network_ != nullptr) {
    detail = network_->describe_attempts(error.peer);
  }
  const Duration groups(std::atomic_ref(page_.status.timeout_ns).load());
  open({{error, reporter, 0, timeout.value_or(groups).count()}, std::move(detail), members_.ranks},
       now);
  Watchdog::instance().wake();
}

void FaultDetector::open(StatusQuery query, Clock::time_point now) {
  if (!has_fault()) faulty_since_ = now;
  closes_at_ = now + time_to_reply(query.cause.error.kind);
  query_ = std::move(query);
  own_state_.reset();
}

std::optional<Report> FaultDetector::check() {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  const bool has_updates = take_updates(now);

  // A thread that has given up stops showing its stall, so use the stalls from when the fault
  // arose.
  const std::vector<Stall> stalls = waits_.as_of(has_fault() ? faulty_since_ : now);
  Progress progress = Progress::of(history_, stalls);
  progress.waited_ns = waited().count();
  const OwnView own{members_.rank, history_, stalls, progress, now};
  if (has_updates || !stalls.empty() || progress != posted_.progress) inspect(own);
  if (std::optional<Report> report = blame_own_port()) return report;
  if (query_) reply(*query_, own);
  post(progress, now);

  if (!query_ || is_open(now)) return std::nullopt;
  if (has_fault()) return report_on(*query_, members_, group_.processes);
  if (now > closes_at_ + 1s) {  // By then, all ranks have seen the survey's result.
    last_survey_ = query_->cause.survey;
    query_.reset();
  }
  return std::nullopt;
}

// Control sockets do not need RDMA, so all ranks would answer the query, and none would be blamed.
std::optional<Report> FaultDetector::blame_own_port() const {
  if (network_ == nullptr || !query_ || query_->cause.error.kind != ErrorKind::kTimeout)
    return std::nullopt;
  const std::string fault = network_->own_fault();
  if (fault.empty()) return std::nullopt;
  return Report{
      .text = concat(members_.name(members_.rank), ": ", fault, ", until a call timed out"),
      .missing = {members_.rank},
      .is_timeout = true};
}

bool FaultDetector::has_ended(int rank) const {
  const std::scoped_lock lock(mutex_);
  return gossip_.departure_of(rank).has_value();
}

bool FaultDetector::has_open_query() const {
  const std::scoped_lock lock(mutex_);
  return is_open(Clock::now());
}

bool FaultDetector::take_updates(Clock::time_point now) {
  std::map<int, RankStatus> updates = gossip_.updates();
  const bool knew_departure = knows_departure_;
  for (auto& [rank, rank_status] : updates) {
    if (rank_status.departure) learn_of(*rank_status.departure);
    std::optional<StatusQuery>& theirs = rank_status.query;
    if (!theirs || (!theirs->cause.is_fault() && theirs->cause.survey <= last_survey_)) continue;
    if (!query_ || std::is_gt(theirs->cause.compare(query_->cause))) {
      open(std::move(*theirs), now);
    } else if (theirs->cause == query_->cause) {
      query_->merge(*theirs);
    }
  }
  for (const int rank : gossip_.watched()) {
    if (knows_departure_) break;
    if (const std::optional<Departure> departure = departure_of(rank)) learn_of(*departure);
  }
  return !updates.empty() || knows_departure_ != knew_departure;
}

void FaultDetector::learn_of(const Departure& departure) {
  if (knows_departure_) return;
  departure_ = departure;
  knows_departure_ = true;
}

std::optional<Departure> FaultDetector::departure_of(int rank) const {
  std::optional<Departure> departure = gossip_.departure_of(rank);
  if (!departure || departure->is_exact != 0) return departure;
  // A call that is known only from the rank's data lacks its size. If our own call with that number
  // has the same identity, take the size from ours.
  Signature& last = departure->last_call;
  const std::optional<CallRecord> ours = history_.find(last.call());
  if (ours && ours->summary.identity == last.identity && last.bytes == Signature::kSizedByPart) {
    last = ours->summary;
  }
  return departure;
}

void FaultDetector::inspect(const OwnView& own) {
  const auto miss = [&](const std::optional<Signature>& call, int reporter) {
    if (call) raise({ErrorKind::kPeerGone, departure_.rank, *call, {}}, reporter, own.now);
  };
  if (knows_departure_) miss(find_own_blocked_call(own, departure_), own.rank);
  for (const auto& [rank, theirs] : gossip_.progress()) {
    if (const auto error = find_disagreement(own, rank, theirs)) {
      raise(*error, own.rank, own.now);
    }
    if (knows_departure_ && rank != departure_.rank) {
      miss(find_blocked_call(own, departure_, theirs), rank);
    }
  }
}

void FaultDetector::reply(StatusQuery& query, const OwnView& own) {
  QueryReply ours = QueryReply::of(own, query.cause);
  if (query.cause.error.kind == ErrorKind::kTimeout && ours.state != RankState::kWaiting) {
    ours.value = has_cuda_stall() ? 1 : 0;
  }
  if (!own_state_ || ours.state < *own_state_) {
    query.add(own.rank, ours);
    own_state_ = ours.state;
  }

  std::vector<int> suspects = gossip_.watched();
  const int suspect = query.cause.error.peer;
  if (query.cause.is_fault() && suspect != kAnyRank) suspects.push_back(suspect);
  for (const int rank : suspects) {
    const std::optional<Departure> departure = departure_of(rank);
    if (!departure) continue;
    if (query.cause.is_fault()) {
      query.add(rank, QueryReply::for_departed(*departure));
    } else if (!query.replied.contains(rank) && gossip_.progress().contains(rank)) {
      query.add(rank, QueryReply::for_survey(gossip_.progress().at(rank).waited_ns));
    }
  }
}

void FaultDetector::post(const Progress& progress, Clock::time_point now) {
  const bool is_urgent = query_ != posted_.query || (knows_departure_ && !posted_.departure);
  if (!is_urgent && (progress == posted_.progress || now < posted_at_ + kPostInterval)) return;
  posted_ = {progress, knows_departure_ ? std::optional(departure_) : std::nullopt, query_};
  posted_at_ = now;
  gossip_.post(posted_);
}

Duration FaultDetector::waited() const {
  const Duration on_gpu(std::atomic_ref(page_.status.cuda_waited_ns).load());
  return std::max(waits_.total() + on_gpu - forgotten_wait_.load(), Duration::zero());
}

std::optional<Straggler> FaultDetector::survey() {
  std::unique_lock lock(mutex_);
  const Clock::time_point start = Clock::now();
  if (!has_fault() && !is_open(start)) {
    const uint32_t number = (query_ ? query_->cause.survey : last_survey_) + 1;
    open({{{}, members_.rank, number, 0}, "", members_.ranks}, start);
    Watchdog::instance().wake();
  }
  // Another rank's survey may replace this one, and its result serves as well.
  while (is_open(Clock::now()) && Clock::now() < start + 2 * time_to_reply(ErrorKind::kNone)) {
    lock.unlock();
    std::this_thread::sleep_for(1ms);
    lock.lock();
  }
  if (!query_ || has_fault() || query_->replies.size() < 2) return std::nullopt;

  const auto& [least, ranks] = *query_->replies.begin();
  const std::vector<int> stragglers = ranks.members();
  if (stragglers.empty()) return std::nullopt;
  return Straggler{stragglers[0], Duration(query_->replies.rbegin()->first.value - least.value)};
}

void FaultDetector::post_final_status() {
  const std::scoped_lock lock(mutex_);
  Progress progress = Progress::of(history_, {});
  progress.waited_ns = waited().count();
  post(progress, Clock::time_point::max());
}

}  // namespace mycoll
