#include "engine/cpu_executor.h"

#include <numeric>
#include <utility>

#include "engine/backoff.h"

namespace mycoll {
namespace {

constexpr uint32_t kCollectiveLane = 0;
constexpr uint32_t kMessageLane = 1;

Policy policy_for(const Settings& settings, int ranks) {
  const Tuning& tuning = settings.tuning;
  Policy policy;
  policy.forced = settings.algorithm;
  policy.one_shot_limit = tuning.cpu_one_shot_limit;
  policy.slot_bytes = slot_bytes_for(ranks, tuning.cpu_staging_bytes, tuning.cpu_slot_limit);
  policy.min_slice = kSlotGranule;
  return policy;
}

std::exception_ptr copy_out(const Call& call) {
  try {
    if (call.copy_out) call.copy_out();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

Connector connect_all(Neighbours& neighbours, Health& health, std::shared_ptr<Transport> transport,
                      const LinkLayout& layout) {
  Connector connector(neighbours, Topic::kHostLinks, {std::move(transport)}, layout.end());
  std::vector<int> everyone(health.roster().ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  connector.connect(everyone, health.patience());
  return connector;
}

}  // namespace

CpuExecutor::CpuExecutor(Neighbours& neighbours, Health& health, const Settings& settings,
                         std::shared_ptr<Transport> transport)
    : health_(health),
      progress_(ProgressThread::instance()),
      policy_(policy_for(settings, health.roster().ranks)),
      layout_{kProbeBytes, 2, policy_.slot_bytes, 0},
      connector_(connect_all(neighbours, health, std::move(transport), layout_)),
      planner_(health.roster(), policy_),
      collective_lane_(make_lane(kCollectiveLane)),
      messages_(make_lane(kMessageLane), policy_) {}

CpuLane CpuExecutor::make_lane(uint32_t lane) {
  CpuLane made{health_, {}, {}, {}};
  for (int rank = 0; rank < health_.roster().ranks; ++rank) {
    made.links.emplace_back(connector_[rank], layout_, lane, health_.doorbell_of(rank));
  }
  return made;
}

void CpuExecutor::submit(RequestPtr request) {
  const std::scoped_lock lock(submitting_);
  // Checked under the lock, so that no request slips in after the last ones were failed.
  health_.throw_if_failed();
  if (request->call.collective != Collective::kRecv) ++pending_outgoing_;
  submitted_.push_back(std::move(request));
  has_submitted_ = true;
  ++pending_;
}

bool CpuExecutor::wait(const Request& request, Clock::time_point deadline) {
  ++request.waiters;
  const bool is_done = drive_until([&] { return request.is_done(); }, deadline);
  --request.waiters;
  return is_done;
}

bool CpuExecutor::wait_for_collectives_and_sends(Clock::time_point deadline) {
  return drive_until([&] { return pending_outgoing_ == 0; }, deadline);
}

template <class Done>
bool CpuExecutor::drive_until(const Done& done, Clock::time_point deadline) {
  if (done()) return true;
  ++waiters_;
  Backoff backoff;
  while (!done()) {
    if (drive()) {
      backoff.reset();
      continue;
    }
    const Duration left = deadline - Clock::now();
    if (left <= Duration::zero()) break;
    backoff.pause(progress_.doorbell(), [&] { return drive() || done(); }, left);
  }
  --waiters_;
  if (pending_ > 0) progress_.wake();
  return done();
}

Activity CpuExecutor::poll() {
  if (pending_ == 0 || waiters_ > 0) return Activity::kIdle;
  return drive() ? Activity::kMoving : Activity::kWaiting;
}

bool CpuExecutor::drive() {
  const std::scoped_lock lock(driving_);
  try {
    health_.throw_if_failed();
    if (has_submitted_) admit_submitted();
    bool moved = advance_collective();
    moved |= messages_.advance(finished_);
    finish_requests(nullptr);
    return moved;
  } catch (const std::exception& error) {
    health_.report_fault(error.what());  // Anything else than a Fault leaves links half used, too.
    finish_requests(nullptr);
    drop_all();
    const bool dropped_any = !finished_.empty();
    finish_requests(std::make_exception_ptr(Fault(error.what())));
    return dropped_any;
  }
}

void CpuExecutor::admit_submitted() {
  const std::scoped_lock lock(submitting_);
  for (RequestPtr& request : submitted_) {
    if (is_point_to_point(request->call.collective)) {
      if (request->call.copy_in) request->call.copy_in();
      messages_.post(std::move(request));
    } else {
      CpuRun run(planner_.prepare(request->call, ++collective_count_));
      collectives_.push_back({std::move(request), std::move(run)});
    }
  }
  submitted_.clear();
  has_submitted_ = false;
}

bool CpuExecutor::advance_collective() {
  if (collectives_.empty()) return false;
  if (const auto copy_in = std::exchange(collectives_.front().request->call.copy_in, nullptr))
    copy_in();
  if (!collectives_.front().run.advance(collective_lane_)) return false;
  if (collectives_.front().run.is_done()) {
    finished_.push_back(std::move(collectives_.front().request));
    collectives_.pop_front();
  }
  return true;
}

void CpuExecutor::drop_all() {
  for (Running& running : collectives_) finished_.push_back(std::move(running.request));
  collectives_.clear();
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
    if (request->completion) std::exchange(request->completion, nullptr)(request->error);
    request->done = true;
    if (request->call.collective != Collective::kRecv) --pending_outgoing_;
    --pending_;
  }
  finished_.clear();
  progress_.doorbell().ring();  // Another thread may be waiting for one of them.
}

}  // namespace mycoll
