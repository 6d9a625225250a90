// A CPU collective on one host. Threads claim lanes one at a time, and all ranks claim in rising
// order. However many threads each rank has, the lowest unfinished lane is therefore running on all
// ranks, which rules out deadlock.

#include <algorithm>
#include <atomic>
#include <optional>
#include <thread>
#include <utility>

#include "engine/cpu/collective.h"
#include "engine/cpu/worker_loop.h"
#include "engine/progress/worker_pool.h"

namespace mycoll {
namespace {

class LocalCollective final : public CpuCollective,
                              public std::enable_shared_from_this<LocalCollective> {
 public:
  LocalCollective(Job job, std::span<CpuLane> lanes)
      : job_(std::move(job)),
        stride_(lanes.size()),
        lanes_(lanes.first(std::min<uint64_t>(lanes.size(), job_.slices))) {}

  void request_helpers() override {
    if (lanes_.size() == 1) return;
    WorkerPool::instance().submit([self = shared_from_this()] { self->help(); }, lanes_.size() - 1);
  }

  bool advance() override {
    if (!own_) {
      std::optional<Claim> claim = claim_lane();
      if (!claim) return false;
      own_.emplace(std::move(*claim));
    }
    if (!own_->run.advance(own_->lane)) return false;
    if (own_->run.is_done()) {
      own_.reset();
      ++ended_lanes_;
    }
    return true;
  }

  [[nodiscard]] bool is_done() const override {
    return ended_lanes_ == lanes_.size() && !helper_failed_;
  }

  void abandon() override {
    const size_t claimed = std::min(claimed_lanes_.exchange(lanes_.size()), lanes_.size());
    while (ended_lanes_ + (own_ ? 1 : 0) < claimed) std::this_thread::yield();
  }

 private:
  struct Claim {
    CpuLane& lane;
    CpuRun run;
  };

  std::optional<Claim> claim_lane() {
    const size_t lane = claimed_lanes_++;
    if (lane >= lanes_.size()) return std::nullopt;
    return Claim{lanes_[lane], CpuRun(job_, lane, stride_)};
  }

  void help() {
    while (std::optional<Claim> claim = claim_lane()) {
      CpuLane& lane = claim->lane;
      CpuRun& run = claim->run;
      if (!work_until(lane, [&] { return run.is_done(); }, [&] { return run.advance(lane); })) {
        helper_failed_ = true;
      }
      ++ended_lanes_;
      ProgressThread::instance().doorbell().ring();
    }
  }

  Job job_;
  uint32_t stride_;
  std::span<CpuLane> lanes_;  // Only the lanes that have a pass to run.
  // The lane that the driving thread is running, if any.
  std::optional<Claim> own_;
  std::atomic<size_t> claimed_lanes_ = 0;
  std::atomic<size_t> ended_lanes_ = 0;
  std::atomic<bool> helper_failed_ = false;
};

}  // namespace

std::shared_ptr<CpuCollective> make_local_collective(Job job, std::span<CpuLane> lanes) {
  return std::make_shared<LocalCollective>(std::move(job), lanes);
}

}  // namespace mycoll
