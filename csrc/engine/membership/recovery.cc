#include "engine/membership/recovery.h"

#include <functional>
#include <set>
#include <thread>

#include "engine/progress/progress_thread.h"

namespace mycoll {
namespace {

Report report_of(Health& health) { return health.has_failed() ? health.await_report() : Report(); }

}  // namespace

void Recovery::add_dependent(const std::shared_ptr<Health>& dependent) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(dependents_, [](const auto& other) { return other.expired(); });
  dependents_.push_back(dependent);
}

std::vector<int> Recovery::missing_ranks() const {
  std::set<int> missing = agreement_.missing();
  bool may_be_shrinking = false;
  for (const std::shared_ptr<Health>& dependent : live_dependents()) {
    const Report report = report_of(*dependent);
    for (const int rank : report.missing) missing.insert(dependent->members().global_rank_of(rank));
    may_be_shrinking |= report.is_abort;
  }
  // A rank that shrinks this group fails it before its dependents, but the news may arrive in any
  // order.
  const Clock::time_point deadline = deadline_after(std::chrono::seconds(1));
  while (may_be_shrinking && !health_.has_failed() && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const std::vector<int> own = report_of(health_).missing;
  missing.insert(own.begin(), own.end());
  return {missing.begin(), missing.end()};
}

void Recovery::agree_to_shrink(Store& store, std::span<const int> excluded, Duration timeout) {
  const std::set<int> sorted(excluded.begin(), excluded.end());
  const bool has_fault = health_.has_failed() || !missing_ranks().empty();
  if (has_fault) {
    const GroupRanks& members = health_.members();
    const std::vector<int> lost(sorted.begin(), sorted.end());
    const std::string text =
        concat(members.name(members.rank), " is shrinking the group without ", members.names(lost));
    if (!health_.has_failed()) health_.abort({text, lost, true});
    for (const std::shared_ptr<Health>& dependent : live_dependents()) {
      if (!dependent->has_failed()) dependent->abort({text, {}, true});
    }
    ProgressThread::instance().wake();
  }
  agreement_.reach(store, {sorted, has_fault, timeout,
                           std::bind_front(&FaultDetector::has_ended, &health_.detector())});
}

std::vector<std::shared_ptr<Health>> Recovery::live_dependents() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<Health>> live;
  for (const std::weak_ptr<Health>& entry : dependents_) {
    if (auto dependent = entry.lock(); dependent && !dependent->has_left())
      live.push_back(std::move(dependent));
  }
  return live;
}

}  // namespace mycoll
