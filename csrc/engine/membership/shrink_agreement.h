#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/group_ranks.h"
#include "net/bootstrap/store.h"

namespace mycoll {

// Lets the ranks that shrink a group agree on whom they leave out, through the store, since the
// group itself may no longer work. Thread-safe.
//
// Each rank appends its proposal to one key, and waits until all ranks that it keeps propose the
// same. Lists that differ can only grow, so repeated tries converge. After a fault, a rank then
// appends a verdict, and only the key's first verdict counts. A failed group thus has one
// successor, however the network is split.
class ShrinkAgreement {
 public:
  struct Request {
    std::set<int> excluded;
    bool has_fault;
    Duration timeout;
    // Whether a rank is known to have exited or left, and so cannot be on another side.
    std::function<bool(int)> has_ended;
  };

  // `group_id` keeps the keys apart from those of other groups that have used the store.
  ShrinkAgreement(GroupRanks members, uint64_t group_id)
      : members_(std::move(members)), group_id_(group_id) {}

  // Returns when all ranks that are not excluded agree. Otherwise throws a Fault, and missing() has
  // the list to try next, unless the others have gone on without this rank.
  void reach(Store& store, const Request& request);
  // The ranks that tries so far have had to give up.
  [[nodiscard]] std::set<int> missing() const;

 private:
  struct Ledger;

  [[nodiscard]] std::string key() const;
  // Throws if a rank that `request` keeps has ended, or proposes to exclude more.
  void check_kept_ranks(const Request& request, const Ledger& ledger, const std::set<int>& ended);
  // Whether the excluded ranks that may be alive outnumber the others.
  [[nodiscard]] bool may_be_outnumbered(const Request& request) const;
  [[noreturn]] void fail(const Request& request, const std::set<int>& lost,
                         const std::string& reason);

  GroupRanks members_;
  uint64_t group_id_;
  std::mutex reaching_;  // Held by reach(). Guards the next two.
  // Agreements so far. There is a further one if the ranks could not then make their new group.
  int round_ = 0;
  std::set<int> left_out_;  // By the latest verdict.
  mutable std::mutex mutex_;
  std::set<int> missing_;
};

}  // namespace mycoll
