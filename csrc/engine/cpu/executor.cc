#include "engine/cpu/executor.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/interrupt.h"
#include "engine/progress/backoff.h"

namespace mycoll {
namespace {

constexpr std::chrono::seconds kIdleBeforeRelease(1);

std::exception_ptr copy_out(const Call& call) {
  try {
    if (call.copy_out) call.copy_out();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace

CpuExecutor::CpuExecutor(GroupContext& context, std::shared_ptr<LocalTransport> transport)
    : health_(context.health()),
      progress_(ProgressThread::instance()),
      links_(context, std::move(transport)),
      collectives_(health_, links_, Sequence::kCpu, context.group().settings.tuning),
      out_of_band_(health_, links_, Sequence::kOutOfBand, context.group().settings.tuning),
      messages_(health_, links_) {}

void CpuExecutor::submit(RequestPtr request) {
  const std::scoped_lock lock(submitting_);
  // Checked under the lock, so that no request slips in after the last ones were failed.
  health_.throw_if_failed();
  if (request->call.collective != Collective::kRecv) ++pending_outgoing_;
  if (!is_point_to_point(request->call.collective)) ++pending_collectives_;
  submitted_.push_back(std::move(request));
  has_submitted_ = true;
  ++pending_;
}

void CpuExecutor::mark_awaited(const RequestPtr& request) {
  if (!is_point_to_point(request->call.collective) || request->is_done() ||
      request->is_awaited.exchange(true)) {
    return;
  }
  const std::scoped_lock lock(submitting_);
  newly_awaited_.push_back(request);
  has_submitted_ = true;
}

bool CpuExecutor::wait(const RequestPtr& request, Clock::time_point deadline) {
  if (deadline == Clock::time_point::max()) {
    mark_awaited(request);
  } else {
    // The call may have been stalled for nearly its whole timeout, hence the sum.
    const Duration timeout = health_.timeout();
    const Duration patience = deadline - Clock::now();
    if (request->call.timeout == Duration::zero() &&
        patience > std::max(timeout, request->timeout.load())) {
      request->timeout = timeout + patience;
    }
  }
  return drive_until([&] { return request->is_done(); }, deadline);
}

bool CpuExecutor::wait_for_collectives(Clock::time_point deadline) {
  return drive_until([&] { return pending_collectives_ == 0; }, deadline);
}

bool CpuExecutor::finish_before_leaving(Clock::time_point deadline) {
  {
    const std::scoped_lock lock(driving_);
    messages_.discard_unmatched();
  }
  return drive_until([&] { return pending_outgoing_ == 0; }, deadline);
}

template <class Done>
bool CpuExecutor::drive_until(const Done& done, Clock::time_point deadline) {
  if (done()) return true;
  ++waiters_;
  Backoff backoff;
  const InterruptWatch interrupt;
  while (!done()) {
    if (interrupt.is_due()) health_.abort_for_interrupt();
    if (drive()) {
      backoff.reset();
      continue;
    }
    const Duration left = deadline - Clock::now();
    if (left <= Duration::zero()) break;
    const auto has_work = [&] { return drive() || done(); };
    backoff.pause(progress_.doorbell(), has_work, links_.crosses_network(), left);
  }
  --waiters_;
  if (pending_ > 0 || links_.is_connecting()) progress_.wake();
  return done();
}

Activity CpuExecutor::poll() {
  const bool has_work = pending_ > 0 || (links_.is_connecting() && !health_.has_failed());
  if (!has_work || waiters_ > 0) return Activity::kIdle;
  if (drive()) return Activity::kMoving;
  return links_.crosses_network() ? Activity::kPolling : Activity::kWaiting;
}

void CpuExecutor::tick() {
  const std::unique_lock lock(driving_, std::try_to_lock);
  if (!lock) return;
  try {
    // Even with no call pending here, a peer may be waiting for us to drain a socket, or to close
    // our end of a connection that it is shutting down.
    if (!health_.has_failed()) links_.poll_connections();
    release_memory_if_idle();
  } catch (const std::exception& error) {
    health_.report_fault(error);
  }
}

void CpuExecutor::release_memory_if_idle() {
  if (was_busy_.exchange(false)) release_at_ = Clock::now() + kIdleBeforeRelease;
  if (Clock::now() < release_at_) return;
  collectives_.release_free_slots_if_idle();
  messages_.release_free_slots();
  release_at_ = Clock::time_point::max();
}

std::string_view CpuExecutor::transport_to(int peer) {
  const std::scoped_lock lock(driving_);
  return links_.transport_to(peer);
}

bool CpuExecutor::shut_down() {
  const std::scoped_lock lock(driving_);
  return links_.shut_down();
}

bool CpuExecutor::drive() {
  const std::scoped_lock lock(driving_);
  try {
    health_.throw_if_failed();
    if (has_submitted_) admit_submitted();
    bool moved = links_.is_connecting() && links_.poll_connections();
    moved |= links_.serve(0, [&] {
      const std::array all{collectives_.advance(finished_), out_of_band_.advance(finished_),
                           messages_.advance(finished_)};
      return std::ranges::any_of(all, std::identity());
    });
    moved = moved || !finished_.empty() || links_.advance_recalls(0);
    finish_requests(nullptr);
    return moved;
  } catch (const std::exception& error) {
    // Any exception may leave a message half sent or half read, so it fails the group.
    health_.report_fault(error);
    finish_requests(nullptr);
    drop_all();
    const bool dropped_any = !finished_.empty();
    finish_requests(std::make_exception_ptr(Fault(health_.await_report().text)));
    return dropped_any;
  }
}

void CpuExecutor::admit_submitted() {
  const std::scoped_lock lock(submitting_);
  for (RequestPtr& request : submitted_) {
    if (is_point_to_point(request->call.collective)) {
      if (request->call.copy_in) request->call.copy_in();
      messages_.post(std::move(request), finished_);
    } else {
      CpuQueue& queue = request->call.is_out_of_band ? out_of_band_ : collectives_;
      queue.post(std::move(request));
    }
  }
  submitted_.clear();
  for (const RequestPtr& request : newly_awaited_) messages_.mark_awaited(*request);
  newly_awaited_.clear();
  has_submitted_ = false;
}

void CpuExecutor::drop_all() {
  collectives_.drop_all(finished_);
  out_of_band_.drop_all(finished_);
  messages_.drop_all(finished_);
  const std::scoped_lock lock(submitting_);
  for (RequestPtr& request : submitted_) {
    if (request) finished_.push_back(std::move(request));
  }
  submitted_.clear();
}

void CpuExecutor::finish_requests(const std::exception_ptr& error) {
  if (finished_.empty()) return;
  for (const RequestPtr& request : finished_) {
    request->error = error ? error : copy_out(request->call);
    if (request->ticket && !request->error) health_.detector().history().end(*request->ticket);
    if (request->completion) std::exchange(request->completion, nullptr)(request->error);
    request->done = true;
    if (request->call.collective != Collective::kRecv) --pending_outgoing_;
    if (!is_point_to_point(request->call.collective)) --pending_collectives_;
    --pending_;
  }
  finished_.clear();
  was_busy_.store(true, std::memory_order_relaxed);
  progress_.doorbell().ring();  // Another thread may be waiting for one of them.
}

}  // namespace mycoll
