// A CPU collective across hosts. All lanes run at once, which hides the network's latency. The
// driving thread starts with all of them. A helper takes over the lanes of one stripe, and that
// stripe's connections too.

#include <algorithm>
#include <array>
#include <atomic>
#include <list>
#include <mutex>
#include <tuple>

#include "engine/cpu/collective.h"
#include "engine/cpu/worker_loop.h"
#include "engine/progress/worker_pool.h"

namespace mycoll {
namespace {

class NetworkCollective final : public CpuCollective,
                                public std::enable_shared_from_this<NetworkCollective> {
 public:
  NetworkCollective(const Job& job, std::span<CpuLane> lanes) : links_(lanes[0].links) {
    for (uint32_t index = 0; index < std::min<uint64_t>(lanes.size(), job.slices); ++index) {
      CpuLane& lane = lanes[index];
      // Only the driving thread may make links.
      for (const Operand& operand : job.plans[job.channel_of(index, lanes.size())].operands) {
        if (operand.kind == OperandKind::kPeer) std::ignore = lane[operand.index];
      }
      work_.at(lane.stripe()).runs.emplace_back(lane, CpuRun(job, index, lanes.size()));
      stripes_ = std::max(stripes_, lane.stripe() + 1);
    }
    unfinished_ = stripes_;
  }

  void request_helpers() override {
    const int helpers = std::min(stripes_, links_.cores()) - 1;
    if (helpers > 0)
      WorkerPool::instance().submit([self = shared_from_this()] { self->help(); }, helpers);
  }

  bool advance() override {
    bool moved = false;
    for (int stripe = 0; stripe < stripes_; ++stripe) {
      StripeWork& work = work_.at(stripe);
      if (work.has_helper) continue;
      const std::unique_lock lock(work.mutex, std::try_to_lock);
      if (!lock || work.runs.empty()) continue;
      moved |= advance_stripe(stripe);
      if (work.runs.empty()) --unfinished_;
    }
    for (int stripe = 1; stripe < stripes_ && !moved; ++stripe)
      moved = !work_.at(stripe).has_helper && links_.advance_recalls(stripe);
    return moved;
  }

  [[nodiscard]] bool is_done() const override { return unfinished_ == 0; }

  void abandon() override {
    for (StripeWork& work : work_) {
      const std::scoped_lock lock(work.mutex);
      work.runs.clear();
    }
  }

 private:
  struct Run {
    CpuLane& lane;
    CpuRun run;
  };

  // The lanes of one stripe.
  struct StripeWork {
    std::mutex mutex;
    // The unfinished lanes. Once it is empty the group may have been destroyed, so a helper that
    // starts late must touch nothing else.
    std::list<Run> runs;
    std::atomic<bool> has_helper = false;
  };

  bool advance_stripe(int stripe) {
    std::list<Run>& runs = work_.at(stripe).runs;
    const auto advance_runs = [&] {
      bool moved = false;
      for (Run& one : runs) moved |= one.run.advance(one.lane);
      runs.remove_if([](const Run& one) { return one.run.is_done(); });
      return moved;
    };
    // CpuExecutor::drive() calls this from within serve() for stripe 0 already.
    return stripe == 0 ? advance_runs() : links_.serve(stripe, advance_runs);
  }

  void help() {
    const int stripe = ++helpers_;
    StripeWork& work = work_.at(stripe);
    work.has_helper = true;
    const std::scoped_lock lock(work.mutex);
    if (work.runs.empty()) return;
    if (work_until(
            work.runs.front().lane, [&] { return work.runs.empty(); },
            [&] { return advance_stripe(stripe) || links_.advance_recalls(stripe); })) {
      --unfinished_;
    }
    ProgressThread::instance().doorbell().ring();
  }

  CpuLinks& links_;
  std::array<StripeWork, kMaxStripes> work_;
  int stripes_ = 0;  // The number of stripes that have a pass to run.
  std::atomic<int> unfinished_ = 0;
  std::atomic<int> helpers_ = 0;
};

}  // namespace

std::shared_ptr<CpuCollective> make_network_collective(const Job& job, std::span<CpuLane> lanes) {
  return std::make_shared<NetworkCollective>(job, lanes);
}

}  // namespace mycoll
