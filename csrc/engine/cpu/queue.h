#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "engine/cpu/collective.h"
#include "engine/request.h"

namespace mycoll {

// A queue of CPU collectives, which run one after another on lanes that only this queue uses. Not
// thread-safe.
class CpuQueue {
 public:
  // `sequence` is Sequence::kCpu or Sequence::kOutOfBand, and selects the lanes.
  CpuQueue(Health& health, CpuLinks& links, Sequence sequence, const Tuning& tuning);

  void post(RequestPtr request) { waiting_.push_back(std::move(request)); }
  // Advances the oldest collective without blocking, and appends it to `finished` if it completes.
  // Returns whether anything progressed.
  bool advance(std::vector<RequestPtr>& finished);
  // Gives up all collectives after the group has failed, and appends them to `finished`.
  void drop_all(std::vector<RequestPtr>& finished);
  void release_free_slots_if_idle();

 private:
  [[nodiscard]] bool benefits_from_helpers(const Job& job) const;
  void begin(Request& request);

  Health& health_;
  Planner planner_;
  std::vector<CpuLane> lanes_;
  uint64_t help_from_;
  uint32_t next_number_;
  std::deque<RequestPtr> waiting_;
  std::shared_ptr<CpuCollective> running_;  // The front of `waiting_`, once it has begun.
  // Whether the latest collective to begin is large enough to gain by helpers that are already
  // awake.
  bool is_mid_sized_ = false;
  Clock::time_point last_mid_sized_end_;
};

}  // namespace mycoll
