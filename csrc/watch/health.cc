#include "watch/health.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

namespace mycoll {
namespace {

constexpr size_t kCallsPrinted = 8;
// More than the launches by which CUDA lets a host run ahead of a stream.
constexpr size_t kOwnTimeoutsKept = 4096;

// Whether Ctrl-C came within the last second. The program has probably dealt with an older one.
bool was_just_interrupted() { return last_interrupt() > Clock::now() - std::chrono::seconds(1); }

std::vector<StreamPage*> stream_pages(const GroupInfo& group, const HostPages& pages) {
  std::vector<StreamPage*> all;
  for (const int rank : group.host_members()) {
    all.push_back(&pages.of(rank)->status.stream);
  }
  return all;
}

// Reads and zeroes a word that kernels write.
template <class Word>
Word take_from_kernels(Word& word) {
  const std::atomic_ref shared(word);
  return shared.load() != 0 ? shared.exchange(0) : 0;
}

}  // namespace

Health::Health(const GroupInfo& group, LocalPeers& local_peers, Network* network,
               const WaitPolicy& start_up, HealthHooks hooks, Wakers wakers)
    : group_(group),
      network_(network),
      hooks_(std::move(hooks)),
      wakers_(std::move(wakers)),
      keeps_history_(group.settings.tuning.keeps_history != 0),
      pages_(group, local_peers, Topic::kRankPages, create_shared_memory(sizeof(RankPage)),
             start_up),
      control_(network),
      detector_(group, local_peers, network, control_, pages_),
      stream_watch_(stream_pages(group, pages_), group.local_rank()) {
  set_timeout(start_up.timeout);
  Watchdog::instance().add(*this);
}

Health::~Health() { Watchdog::instance().remove(*this); }

void Health::receive_control(int peer, std::string_view message) {
  try {
    if (const std::optional<std::string_view> report = control_.receive(peer, message))
      publish(decode_report(*report, members().ranks));
  } catch (const Error& error) {
    report_fault(error);
  }
}

Duration Health::timeout() const { return Duration(std::atomic_ref(page().timeout_ns).load()); }

void Health::set_timeout(Duration timeout) {
  extend_timeout(timeout - base_timeout_.exchange(timeout));
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the page.
void Health::extend_timeout(Duration extension) {
  std::atomic_ref(page().timeout_ns).fetch_add(extension.count());
}

Duration Health::timeout_of(uint64_t identity) const {
  const std::scoped_lock lock(own_timeouts_mutex_);
  const auto found =
      std::ranges::find(own_timeouts_, identity, &std::pair<uint64_t, Duration>::first);
  return found != own_timeouts_.end() ? found->second : timeout();
}

WaitPolicy Health::wait_policy(const AwaitedCall& awaited) {
  const Duration timeout = timeout_of(awaited.summary.identity);
  return {
      timeout,
      [this, awaited](int peer) {
        throw_if_failed();
        detector_.waits().renew_stall(awaited, peer);
      },
      [=, this](ErrorKind kind, int peer) { fail({kind, peer, awaited.summary, {}}, timeout); }};
}

std::optional<History::Ticket> Health::begin_cpu_call(const Signature& summary, uint64_t bytes) {
  if (!keeps_history_) return std::nullopt;
  const History::Ticket ticket = detector_.record_call(summary, bytes);
  if (const auto gone = detector_.departed_rank_needed_by(summary))
    fail({ErrorKind::kPeerGone, *gone, summary, {}});
  return ticket;
}

void Health::begin_cuda_call(const Signature& summary, uint64_t bytes, Duration timeout) {
  if (timeout != Duration::zero()) {
    const std::scoped_lock lock(own_timeouts_mutex_);
    if (own_timeouts_.size() == kOwnTimeoutsKept) own_timeouts_.pop_front();
    own_timeouts_.emplace_back(summary.identity, timeout);
  }
  if (!keeps_history_) return;
  detector_.record_call(summary, bytes);
  if (const auto gone = detector_.departed_rank_needed_by(summary)) {
    detector_.raise({ErrorKind::kPeerGone, *gone, summary, {}});
  }
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the page.
void Health::mark_awaited(const MessageTicket& ticket) {
  for (uint64_t slots = ticket.slots; slots != 0; slots &= slots - 1) {
    const std::atomic_ref awaited(page().awaited_messages[std::countr_zero(slots)]);
    for (uint64_t seen = awaited; seen < ticket.number;) {
      if (awaited.compare_exchange_weak(seen, ticket.number)) break;
    }
  }
}

void Health::raise(const ErrorRecord& error, std::optional<Duration> timeout) {
  if (error.kind != ErrorKind::kMalformed) return detector_.raise(error, timeout);
  report_fault(concat(members().name(members().rank), " received corrupt compressed data from ",
                      members().name(error.peer), " in ", describe(error.ours)));
}

void Health::fail(const std::string& text) {
  report_fault(text);
  throw Fault(final_report().text);
}

void Health::report_fault(const std::exception& error) {
  if (dynamic_cast<const Fault*>(&error) != nullptr) return report_fault(error.what());
  publish({concat(members().name(members().rank), ": ", cause_in(error)), {members().rank}});
}

void Health::fail(const std::exception& error) {
  report_fault(error);
  throw Fault(final_report().text);
}

void Health::fail(const ErrorRecord& error, std::optional<Duration> timeout) {
  raise(error, timeout);
  throw Fault(await_report().text);
}

Report Health::await_report() {
  if (!is_aborted()) Watchdog::instance().wake();
  while (!is_aborted()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return final_report();
}

void Health::abort(const Report& report) {
  is_deliberate_ = true;
  publish(report);
  Watchdog::instance().wake();
}

void Health::abort_for_interrupt() {
  abort({concat(members().name(members().rank), " was interrupted"), {}, true});
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the page.
void Health::begin_leaving() { std::atomic_ref(page().is_leaving).store(1); }

void Health::stop_receiving() {
  if (std::atomic_ref(page().has_stopped_receiving).exchange(1) != 0) return;
  control_.announce_end_of_receiving();
}

bool Health::has_stopped_receiving(int peer) const {
  RankPage* theirs = pages_.of(peer);
  if (theirs != nullptr && std::atomic_ref(theirs->status.has_stopped_receiving) != 0) return true;
  return control_.has_stopped_receiving(peer) || is_gone(peer);
}

bool Health::leave() {
  // Remote ranks must get the report before our goodbye, or they would blame our leaving.
  if (has_failed()) await_report();
  is_deliberate_ = true;
  if (has_left_.exchange(true)) return false;
  Watchdog::instance().remove(*this);
  if (has_failed()) stream_watch_.release();
  detector_.post_final_status();
  pages_.own().has_left = true;
  publish({"the group has been destroyed", {}, true}, false);
  std::atomic_ref(page().kernels_may_end).store(1);
  return true;
}

bool Health::is_gone(int peer) const {
  const auto has_ended = [&](int rank) { return !detector_.loss_of(rank).empty(); };
  if (peer != kAnyRank) return has_ended(peer);
  for (int rank = 0; rank < members().ranks; ++rank) {
    if (rank != members().rank && !has_ended(rank)) return false;
  }
  return members().ranks > 1;
}

bool Health::check() {
  const Clock::time_point now = Clock::now();
  if (now - std::exchange(checked_at_, now) > kShortestSuspension) resumed_at_ = now;
  try {
    if (!is_aborted()) {
      check_kernels();
      check_stream();
      check_interrupt();
      if (const std::optional<Report> report = detector_.check()) publish(*report);
    }
  } catch (const std::exception& error) {
    report_fault(error);
  }
  if (!is_aborted()) return detector_.has_open_query();
  const Report report = final_report();
  if (!std::exchange(has_announced_failure_, true) && hooks_.on_failure) hooks_.on_failure(report);
  let_failed_kernels_end(report);
  return false;
}

Signature Health::summary_of(uint64_t identity) {
  const Signature unsized{identity, Signature::kSizedByPart};
  const auto record = detector_.history().find(unsized.call());
  return record && record->summary.identity == identity ? record->summary : unsized;
}

Duration Health::time_that_counts() const {
  return checked_at_ - std::max(resumed_at_, last_slow_progress());
}

// Shows the calls in which kernels are stalled, tells the kernels which of their awaited peers are
// gone, and raises the error that a kernel has recorded.
void Health::check_kernels() {
  StatusPage& status = page();
  for (KernelStall* stall : {&status.stalled_collective, &status.stalled_message}) {
    const uint64_t identity = take_from_kernels(stall->identity);
    if (identity == 0) continue;
    const uint32_t peer = std::atomic_ref(stall->peer).load();
    detector_.waits().renew_stall({summary_of(identity)}, static_cast<int>(peer));
    note_cuda_stall();
    wakers_.on_kernel_stall();
  }
  for (uint32_t& awaited : status.awaited) {
    const int peer = static_cast<int>(take_from_kernels(awaited)) - 1;
    if (peer >= 0 && is_gone(peer))
      std::atomic_ref(status.gone_peers[peer / 32]) |= 1U << peer % 32;
  }
  // A time-sliced kernel may not run between two checks, so a yes stands until it becomes untrue.
  if (const uint64_t expired = take_from_kernels(status.expired_timeout_ns))
    expired_timeout_ = Duration(expired);
  const bool may_time_out = expired_timeout_ && time_that_counts() > *expired_timeout_;
  if (!may_time_out) expired_timeout_.reset();
  std::atomic_ref(status.may_time_out).store(may_time_out ? 1 : 0);
  // No fault, but a program that CUDA holds up behind this message would otherwise hang in silence.
  if (const uint32_t overdue = take_from_kernels(status.overdue_peer)) {
    group_.settings.log.warn(
        concat("a CUDA message between ", members().name(members().rank), " and ",
               members().name(static_cast<int>(overdue) - 1),
               " has outlasted the timeout, and goes on because nothing waits for it yet; ",
               kCudaStallAdvice));
  }
  if (std::atomic_ref(status.cuda_error.kind).load() == ErrorKind::kNone) return;
  ErrorRecord error = status.cuda_error;
  if (error.kind != ErrorKind::kMismatch) error.ours = summary_of(error.ours.identity);
  raise(error, timeout_of(error.ours.identity));
}

// Detects a mismatch, a lost peer or a timeout for the stream-ordered executor, whose stream cannot
// do that itself as a kernel does.
void Health::check_stream() {
  const Clock::time_point now = Clock::now();
  const std::optional<StreamWatch::Wait> wait = stream_watch_.check(now);
  if (!wait) return;
  const Signature summary = summary_of(wait->ours.identity);
  detector_.waits().renew_stall({summary}, wait->peer);
  note_cuda_stall();
  detector_.waits().add(wait->counted_from, now);
  detector_.history().add_time(now - wait->counted_from);
  if (wait->theirs) {
    detector_.raise({ErrorKind::kMismatch, wait->peer, wait->ours, *wait->theirs});
  } else if (is_gone(wait->peer) && stream_watch_.is_still_waiting()) {
    detector_.raise({ErrorKind::kPeerGone, wait->peer, summary, {}});
  } else if (const Duration limit = timeout_of(summary.identity);
             std::min(now - wait->since, time_that_counts()) > limit) {
    detector_.raise({ErrorKind::kTimeout, wait->peer, summary, {}}, limit);
  }
}

// Runs the `on_stall` hook, and aborts the group on Ctrl-C while a call is stalled. The watchdog
// does this because the program may be waiting outside our code: for its GPU, or for a future.
void Health::check_interrupt() {
  const Clock::time_point now = Clock::now();
  const std::vector<Stall> stalls = detector_.waits().as_of(now);
  if (!std::exchange(was_stalled_, !stalls.empty()) && was_stalled_ && hooks_.on_stall) {
    hooks_.on_stall();
  }
  if (!was_just_interrupted() || !interrupt_.is_due()) return;
  const bool is_stuck = std::ranges::any_of(
      stalls, [&](const Stall& stall) { return now - stall.since > kGraceAfterInterrupt; });
  const std::vector<CallRecord> last = detector_.history().last(1);
  const bool has_gone_on = !last.empty() && last[0].began > last_interrupt();
  if (is_stuck && !has_gone_on) abort_for_interrupt();
}

void Health::let_failed_kernels_end(const Report& report) {
  const std::atomic_ref may_end(page().kernels_may_end);
  const bool is_wanted = is_deliberate_ || was_just_interrupted() || !hooks_.on_cuda_fault;
  if (may_end.load() != 0) return;
  stream_watch_.give_up_if_stuck();
  const bool is_leaving = std::atomic_ref(page().is_leaving).load() != 0;
  if (hooks_.holds_failed_kernels && !is_deliberate_ && !is_leaving) return;
  if (!is_wanted && !kernel_gave_up()) return;
  const bool ends_process = !is_wanted && hooks_.on_cuda_fault(report.text);
  // Release the kernels even if the process is about to exit: under MPS, a kernel that outlives its
  // process can bring down other processes.
  may_end.store(1);
  stream_watch_.release();
  if (ends_process) std::_Exit(EXIT_FAILURE);
}

void Health::publish(const Report& report, bool to_peers) {
  const std::scoped_lock lock(reporting_);
  if (is_aborted()) return;
  const std::string bytes = encode(report, members().ranks);
  pages_.own().report.write(bytes);
  if (to_peers) control_.spread_report(bytes);
  for (const int rank : group_.host_members()) {
    if (!to_peers && rank != members().rank) continue;
    uint32_t healthy = 0;
    std::atomic_ref(pages_.of(rank)->status.aborted_by)
        .compare_exchange_strong(healthy, members().rank + 1);
    wakers_.on_abort(rank);
  }
}

Report Health::final_report() {
  const std::scoped_lock lock(reporting_);
  if (report_) return *report_;
  const RankPage* author = pages_.of(static_cast<int>(std::atomic_ref(page().aborted_by) - 1));
  uint64_t version = 0;
  const std::optional<std::string> bytes =
      author != nullptr ? author->report.read(version) : std::nullopt;
  if (!bytes) return {"the group's status page is damaged"};
  const Report& report = report_.emplace(decode_report(*bytes, members().ranks));
  if (has_left_) return report;

  control_.spread_report(*bytes);
  if (!is_deliberate_ && !report.is_abort && group_.settings.log.level >= Log::kWarn) {
    const std::string calls = list_calls(detector_.history().last(kCallsPrinted));
    log_line("the group has failed: ", report.text, "\nmycoll: the last calls of ",
             members().name(members().rank), ':', calls.empty() ? " none" : calls);
  }
  return report;
}

}  // namespace mycoll
