#include "sched/cost/simulator.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <optional>
#include <queue>
#include <stdexcept>
#include <utility>

#include "base/layout/link_layout.h"
#include "sched/algorithms/algorithms.h"

namespace mycoll {
namespace {

// The most passes simulated on each lane. The time of a longer call is extrapolated.
constexpr uint64_t kMostRoundsRun = 8;

using PlansByChannel = std::vector<std::vector<Plan>>;

// A discrete-event simulation of a number of passes of a call.
class TimedRun {
 public:
  TimedRun(const PlansByChannel& plans, const Pricing& pricing, const ExecutorCaps& caps,
           const GroupTopology& topology, uint64_t passes)
      : pricing_(pricing),
        speeds_(caps.speeds),
        fabric_(topology.fabric()),
        ranks_(topology.hosts().ranks()) {
    const uint32_t lanes = caps.passes_at_once;
    for (uint32_t lane = 0; lane < std::min<uint64_t>(lanes, passes); ++lane) {
      for (int rank = 0; rank < ranks_; ++rank) {
        const Plan& plan = plans[lane * plans.size() / lanes][rank];
        const uint64_t own_passes = ceil_div<uint64_t>(passes - lane, lanes);
        agenda_.emplace(0, workers_.size());
        workers_.push_back({&plan, rank, lane, own_passes * plan.stage_count(), 0, false, {}});
      }
    }
  }

  double finish() {
    while (!agenda_.empty()) {
      const auto [now, index] = agenda_.top();
      agenda_.pop();
      Worker& worker = workers_[index];
      depart(worker, now);
      if (worker.stages_done == worker.stages) continue;
      const std::optional<double> ready = ready_time(worker);
      worker.is_parked = !ready;
      if (ready) agenda_.emplace(*ready > now ? *ready : run_stage(worker, now), index);
    }
    if (std::ranges::any_of(workers_, &Worker::is_parked))
      throw std::logic_error("a plan deadlocks");
    return end_;
  }

 private:
  // One lane of one rank.
  struct Worker {
    const Plan* plan;
    int rank;
    uint32_t lane;
    uint64_t stages;
    uint64_t stages_done;
    bool is_parked;  // Off the agenda until a peer runs a stage that uses a link to it.
    // The running stage's messages for other hosts, by peer. They leave when the stage ends.
    std::vector<std::pair<int, Volume>> outbox;

    [[nodiscard]] size_t stage() const { return stages_done % plan->stage_count(); }
  };

  struct Slots {
    uint64_t sent = 0;  // Counts a message once its arrival time is known.
    uint64_t consumed = 0;
    std::array<double, kSlotDepth> arrives_at{};
    std::array<double, kSlotDepth> is_free_at{};
  };

  struct Pair {
    Path path;
    PathKind kind;
    std::vector<Slots> lanes;
  };

  // Visits the sources and destinations of the worker's next stage.
  template <class Visit>
  static void for_operands(const Worker& worker, const Visit& visit) {
    const size_t stage = worker.stage();
    for (const Step& step : worker.plan->steps_of(stage)) {
      for (const Operand& source : worker.plan->sources_of(stage, step)) visit(source, true);
      for (const Operand& target : worker.plan->destinations_of(stage, step)) visit(target, false);
    }
  }

  Pair& pair_for(const Worker& worker, const Operand& operand, bool is_source) {
    return is_source ? pair_of(operand.index, worker.rank) : pair_of(worker.rank, operand.index);
  }
  Pair& pair_of(int from, int to) {
    const auto [entry, is_new] = pairs_.try_emplace({from, to});
    if (is_new) {
      entry->second = {fabric_.path(from, to), fabric_.kind_between(from, to),
                       std::vector<Slots>(workers_.size() / ranks_)};
    }
    return entry->second;
  }

  // When the messages and free slots that the worker's next stage needs are there. Empty while that
  // depends on a peer's stage that has not run yet.
  std::optional<double> ready_time(const Worker& worker) {
    double ready = 0;
    bool is_known = true;
    for_operands(worker, [&](const Operand& operand, bool is_source) {
      if (operand.kind != OperandKind::kPeer || !is_known) return;
      const Slots& slots = pair_for(worker, operand, is_source).lanes[worker.lane];
      is_known = is_source ? slots.consumed < slots.sent : slots.sent < slots.consumed + kSlotDepth;
      ready = std::max(ready, is_source ? slots.arrives_at.at(slots.consumed % kSlotDepth)
                                        : slots.is_free_at.at(slots.sent % kSlotDepth));
    });
    return is_known ? std::optional(ready) : std::nullopt;
  }

  // Runs the worker's next stage, and returns the time at which it ends. A lane writes to peers on
  // its host itself, and so waits for those links; network transfers start after the stage.
  double run_stage(Worker& worker, double now) {
    Volume volume;
    double moved_at = now;
    for_operands(worker, [&](const Operand& operand, bool is_source) {
      volume.add(*worker.plan, worker.stage(), operand);
      if (operand.kind != OperandKind::kPeer || is_source) return;
      Volume message;
      message.add(*worker.plan, worker.stage(), operand);
      const Pair& pair = pair_for(worker, operand, false);
      if (pair.kind == PathKind::kNetwork) {
        worker.outbox.emplace_back(operand.index, message);
      } else {
        moved_at = std::max(moved_at, carry(pair, message, now));
      }
    });
    const uint32_t memory = fabric_.memory_of(worker.rank, speeds_.memory_bandwidth);
    const double end =
        pricing_.overhead_of(1, volume) +
        std::max({moved_at, now + pricing_.lane_time_for(volume), occupy(memory, volume, now)});

    for_operands(worker, [&](const Operand& operand, bool is_source) {
      if (operand.kind != OperandKind::kPeer) return;
      Pair& pair = pair_for(worker, operand, is_source);
      Slots& slots = pair.lanes[worker.lane];
      const double noticed_at = end + pricing_.latency_of(pair.kind);
      if (is_source) {
        slots.is_free_at.at(slots.consumed++ % kSlotDepth) = noticed_at;
      } else if (pair.kind != PathKind::kNetwork) {
        slots.arrives_at.at(slots.sent++ % kSlotDepth) = noticed_at;
      }
      unpark(worker.lane, operand.index, now);
    });
    ++worker.stages_done;
    end_ = std::max(end_, end);
    return end;
  }

  // Links must be given their messages in the order of time. One that was queued ahead of its
  // departure would leave the link idle until then.
  void depart(Worker& worker, double now) {
    for (const auto& [peer, message] : std::exchange(worker.outbox, {})) {
      Pair& pair = pair_of(worker.rank, peer);
      Slots& slots = pair.lanes[worker.lane];
      slots.arrives_at.at(slots.sent++ % kSlotDepth) =
          carry(pair, message, now) + pricing_.latency_of(pair.kind);
      unpark(worker.lane, peer, now);
    }
  }

  void unpark(uint32_t lane, int rank, double now) {
    const size_t index = size_t{lane} * ranks_ + rank;
    if (std::exchange(workers_[index].is_parked, false)) agenda_.emplace(now, index);
  }

  // Queues a message on every resource of the pair's path, and returns when it has crossed them
  // all.
  double carry(const Pair& pair, const Volume& message, double now) {
    double through = now;
    for (const uint32_t resource : pair.path)
      through = std::max(through, occupy(resource, message, now));
    return through;
  }
  // Queues `volume` on a resource, which serves transfers in order of arrival, and returns the time
  // at which it is through.
  double occupy(uint32_t resource, const Volume& volume, double now) {
    is_idle_at_.resize(fabric_.size());
    return is_idle_at_[resource] =
               std::max(is_idle_at_[resource], now) +
               fabric_[resource].microseconds_for(pricing_.bytes_on(fabric_[resource], volume),
                                                  volume.messages());
  }

  using Event = std::pair<double, size_t>;  // A time and a worker.

  const Pricing& pricing_;
  const Speeds& speeds_;
  Fabric fabric_;
  int ranks_;
  std::vector<Worker> workers_;  // By lane, then rank.
  std::map<std::pair<int, int>, Pair> pairs_;
  std::vector<double> is_idle_at_;  // By resource: when its queued transfers end.
  std::priority_queue<Event, std::vector<Event>, std::greater<>> agenda_;
  double end_ = 0;
};

}  // namespace

double simulate(const CallShape& call_shape, const Choice& choice, const ExecutorCaps& caps,
                const GroupTopology& topology) {
  PlansByChannel plans;
  PlanRequest request = request_for(call_shape, choice.algorithm, topology);
  for (; request.channel < choice.channels; ++request.channel)
    plans.push_back(make_all_plans(request));
  PlanSummary summary;
  for (const Plan& plan : plans.front()) summary.add(plan);
  const Pricing pricing(call_shape, choice, caps, summary);
  const auto time_for = [&](uint64_t passes) {
    return pricing.call() + TimedRun(plans, pricing, caps, topology, passes).finish();
  };

  const uint64_t most = kMostRoundsRun * caps.passes_at_once;
  if (pricing.passes() <= most) return time_for(pricing.passes());
  const double whole = time_for(most);
  const double second_half = whole - time_for(most / 2);
  return whole +
         2 * second_half * static_cast<double>(pricing.passes() - most) / static_cast<double>(most);
}

}  // namespace mycoll
