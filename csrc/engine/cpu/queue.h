#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "engine/cpu/collective.h"
#include "engine/request.h"

namespace mycoll {

// CPU collectives that run one after another, on lanes of their own.
class CpuQueue {
 public:
  // For Sequence::kCpu or Sequence::kOutOfBand.
  CpuQueue(Health& health, CpuLinks& links, Sequence sequence, const Tuning& tuning);

  void post(RequestPtr request) { waiting_.push_back(std::move(request)); }
  // Both append the requests that are over to `finished`.
  bool advance(std::vector<RequestPtr>& finished);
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
  std::shared_ptr<CpuCollective> running_;  // The first of those, once it has begun.
  bool is_sizeable_ = false;                // Whether it would gain by helpers that are awake.
  Clock::time_point last_sizeable_end_;
};

}  // namespace mycoll
