#include "engine/cpu_collective.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "engine/backoff.h"
#include "engine/cpu_crew.h"
#include "engine/progress_thread.h"

namespace mycoll {

CpuCollective::CpuCollective(Job job, std::span<CpuLane> lanes)
    : job_(std::move(job)),
      stride_(lanes.size()),
      lanes_(lanes.first(std::min<uint64_t>(lanes.size(), job_.slices))) {}

void CpuCollective::invite_helpers() {
  if (lanes_.size() == 1) return;
  CpuCrew::instance().invite([self = shared_from_this()] { self->help(); }, lanes_.size() - 1);
}

void CpuCollective::claim_all_lanes() {
  while (std::optional<Claim> claim = claim_lane()) own_.push_back(std::move(*claim));
}

bool CpuCollective::advance() {
  if (own_.empty()) {
    if (std::optional<Claim> claim = claim_lane()) own_.push_back(std::move(*claim));
  }
  bool moved = false;
  for (Claim& claim : own_) moved |= claim.run.advance(claim.lane);
  if (moved) ended_lanes_ += own_.remove_if([](const Claim& claim) { return claim.run.is_done(); });
  return moved;
}

void CpuCollective::abandon() {
  const size_t claimed = std::min(claimed_lanes_.exchange(lanes_.size()), lanes_.size());
  while (ended_lanes_ + own_.size() < claimed) std::this_thread::yield();
}

std::optional<CpuCollective::Claim> CpuCollective::claim_lane() {
  const size_t lane = claimed_lanes_++;
  if (lane >= lanes_.size()) return std::nullopt;
  return Claim{lanes_[lane], CpuRun(job_, lane, stride_)};
}

void CpuCollective::help() {
  Doorbell& doorbell = ProgressThread::instance().doorbell();
  while (std::optional<Claim> claim = claim_lane()) {
    Health& health = claim->lane.health;
    const auto advance_lane = [&] {
      try {
        health.throw_if_failed();
        return claim->run.advance(claim->lane);
      } catch (const std::exception& error) {
        health.report_fault(error.what());
        helper_failed_ = true;
        return true;
      }
    };
    Backoff backoff;
    while (!claim->run.is_done() && !helper_failed_) {
      if (advance_lane()) {
        backoff.reset();
      } else {
        backoff.pause(doorbell, advance_lane, false);
      }
    }
    ++ended_lanes_;
    doorbell.ring();
  }
}

}  // namespace mycoll
