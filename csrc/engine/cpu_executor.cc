#include "engine/cpu_executor.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "engine/backoff.h"
#include "engine/cpu_crew.h"

namespace mycoll {
namespace {

constexpr uint32_t kMessageLane = kMaxCpuLanes;  // After those of the collectives.
constexpr std::chrono::seconds kIdleBeforeRelease(1);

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
                      const LinkLayout& layout, uint32_t wanted_lanes) {
  Connector connector(neighbours, Topic::kHostLinks, {std::move(transport)}, concat(wanted_lanes),
                      [layout](const std::string& /*label*/) { return layout.end(); });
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
      help_from_(settings.tuning.cpu_help_from),
      wanted_lanes_(settings.tuning.cpu_lanes != 0
                        ? settings.tuning.cpu_lanes
                        : CpuCrew::instance().fair_share(health.roster().ranks)),
      layout_{kProbeBytes, kMessageLane + 1, policy_.slot_bytes, 0},
      connector_(connect_all(neighbours, health, std::move(transport), layout_, wanted_lanes_)),
      planner_(health.roster(), policy_),
      collective_lanes_(make_collective_lanes()),
      messages_(make_lane(kMessageLane), policy_) {}

CpuLane CpuExecutor::make_lane(uint32_t lane) {
  CpuLane made{health_, {}, {}};
  for (int rank = 0; rank < health_.roster().ranks; ++rank) {
    made.links.emplace_back(connector_[rank], layout_, lane, health_.doorbell_of(rank));
  }
  return made;
}

// As many as every rank wants.
std::vector<CpuLane> CpuExecutor::make_collective_lanes() {
  uint64_t count = std::min(wanted_lanes_, kMaxCpuLanes);
  for (const int peer : health_.roster().peers()) {
    count = std::clamp<uint64_t>(std::strtoul(connector_[peer].peer_label.c_str(), nullptr, 10), 1,
                                 count);
  }
  std::vector<CpuLane> lanes;
  lanes.reserve(count);
  for (uint32_t lane = 0; lane < count; ++lane) lanes.push_back(make_lane(lane));
  return lanes;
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
  const int waiters = deadline == Clock::time_point::max() ? 1 : 0;
  request.waiters += waiters;
  const bool is_done = drive_until([&] { return request.is_done(); }, deadline);
  request.waiters -= waiters;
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

void CpuExecutor::release_memory_if_idle() {
  if (was_busy_.exchange(false)) release_at_ = Clock::now() + kIdleBeforeRelease;
  if (Clock::now() < release_at_) return;
  const std::unique_lock lock(driving_, std::try_to_lock);
  if (!lock || !collectives_.empty()) return;
  for (CpuLane& lane : collective_lanes_) lane.release_free_slots();
  messages_.release_free_slots();
  release_at_ = Clock::time_point::max();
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
      collectives_.push_back({std::move(request), nullptr});
    }
  }
  submitted_.clear();
  has_submitted_ = false;
}

std::shared_ptr<CpuCollective> CpuExecutor::begin_collective(Call& call) {
  if (call.make_outputs) call.outputs = call.make_outputs();
  if (call.copy_in) call.copy_in();
  Job job = planner_.prepare(call, ++collective_count_);
  const bool is_large = job.total_bytes() >= help_from_;
  auto collective = std::make_shared<CpuCollective>(std::move(job), collective_lanes_);
  if (is_large) collective->invite_helpers();
  return collective;
}

bool CpuExecutor::advance_collective() {
  if (collectives_.empty()) return false;
  auto& [request, collective] = collectives_.front();
  if (!collective) collective = begin_collective(request->call);
  const bool moved = collective->advance();
  if (!collective->is_done()) return moved;
  finished_.push_back(std::move(request));
  collectives_.pop_front();
  return true;
}

void CpuExecutor::drop_all() {
  for (auto& [request, collective] : collectives_) {
    if (collective) collective->abandon();
    finished_.push_back(std::move(request));
  }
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
  was_busy_.store(true, std::memory_order_relaxed);
  progress_.doorbell().ring();  // Another thread may be waiting for one of them.
}

}  // namespace mycoll
