#include "engine/cpu/queue.h"

#include <utility>

#include "engine/progress/worker_pool.h"

namespace mycoll {

CpuQueue::CpuQueue(Health& health, CpuLinks& links, Sequence sequence, const Tuning& tuning)
    : health_(health),
      planner_(health.members().rank, links.scheduler(), sequence),
      help_from_(tuning.cpu_help_from),
      next_number_(tuning.first_call_number) {
  const bool is_out_of_band = sequence == Sequence::kOutOfBand;
  const uint32_t first_lane =
      is_out_of_band ? CpuLinks::kOutOfBandLane : CpuLinks::kFirstCollectiveLane;
  const uint32_t lanes = is_out_of_band ? 1 : links.collective_lanes();
  lanes_.reserve(lanes);
  for (uint32_t lane = 0; lane < lanes; ++lane)
    lanes_.emplace_back(health, links, first_lane + lane);
}

bool CpuQueue::advance(std::vector<RequestPtr>& finished) {
  if (waiting_.empty()) return false;
  if (!running_) begin(*waiting_.front());
  const bool moved = running_->advance();
  if (!running_->is_done()) return moved;
  running_.reset();
  if (is_mid_sized_) last_mid_sized_end_ = Clock::now();
  finished.push_back(std::move(waiting_.front()));
  waiting_.pop_front();
  return true;
}

void CpuQueue::drop_all(std::vector<RequestPtr>& finished) {
  if (running_) std::exchange(running_, nullptr)->abandon();
  for (RequestPtr& request : waiting_) finished.push_back(std::move(request));
  waiting_.clear();
}

void CpuQueue::release_free_slots_if_idle() {
  if (!waiting_.empty()) return;
  for (CpuLane& lane : lanes_) lane.release_free_slots();
}

bool CpuQueue::benefits_from_helpers(const Job& job) const {
  const bool is_large = job.total_bytes() >= help_from_;
  if (lanes_[0].links.crosses_network()) return is_large;
  // Every rank waits for the last helper to get a core, so more ranks need more work.
  if (std::cmp_less(2 * job.slices, health_.members().ranks)) return false;
  // Helpers stay awake for kLinger after a call, so in back-to-back calls smaller ones gain too.
  return is_large || (is_mid_sized_ && Clock::now() < last_mid_sized_end_ + WorkerPool::kLinger);
}

void CpuQueue::begin(Request& request) {
  Call& call = request.call;
  if (call.make_outputs) call.outputs = call.make_outputs();
  Job job = planner_.prepare(call, call.on_behalf_of ? 0 : next_number_++);
  job.awaited.timeout = &request.timeout;
  if (!call.on_behalf_of)
    request.ticket = health_.begin_cpu_call(job.awaited.summary, call.bytes());
  if (call.copy_in) call.copy_in();
  is_mid_sized_ = job.total_bytes() >= help_from_ / 4;
  const bool wants_helpers = benefits_from_helpers(job);
  running_ = lanes_[0].links.crosses_network() ? make_network_collective(job, lanes_)
                                               : make_local_collective(std::move(job), lanes_);
  if (wants_helpers) running_->request_helpers();
}

}  // namespace mycoll
