#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/membership/shrink_agreement.h"
#include "watch/health.h"

namespace mycoll {

// Whom a group has lost, and how its other ranks come together to go on without them. Thread-safe.
//
// The world's ranks may be waiting in any of its subgroups, called its dependents, when a rank is
// lost. So the world knows of their faults, and fails them all when it shrinks after one.
class Recovery {
 public:
  // `health` must outlive this object.
  Recovery(Health& health, uint64_t group_id)
      : health_(health), agreement_(health.members(), group_id) {}

  // `dependent` belongs to a group whose global ranks are this group's ranks.
  void add_dependent(const std::shared_ptr<Health>& dependent);
  // The ranks that are blamed for the fault of this group or a dependent, or for a failure to
  // shrink, in rising order.
  [[nodiscard]] std::vector<int> missing_ranks() const;
  // See ShrinkAgreement::reach().
  void agree_to_shrink(Store& store, std::span<const int> excluded, Duration timeout);

 private:
  [[nodiscard]] std::vector<std::shared_ptr<Health>> live_dependents() const;

  Health& health_;
  ShrinkAgreement agreement_;
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<Health>> dependents_;
};

}  // namespace mycoll
