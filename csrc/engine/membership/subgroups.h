// Splitting and shrinking a group. A group is cheap to make, so a subgroup shares nothing with its
// parent: only its own ranks take part in making it, and the parent may have failed.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/group_ranks.h"

namespace mycoll {

// What a rank needs to join a subgroup.
struct Subgroup {
  GroupRanks members;
  // The same on all its ranks, and unique among the parent's subgroups. It keeps their keys apart
  // in a store.
  uint64_t id;
};

// Describes the subgroups of one group, without communicating. Thread-safe.
class Subgroups {
 public:
  // `parent` must outlive this object.
  explicit Subgroups(const GroupRanks& parent) : parent_(parent) {}

  // The next subgroup of these ranks of the parent, in this order. They must include our own.
  // Subgroups with the same ranks and `label` must be made in the same order on all their ranks.
  Subgroup next(const std::vector<int>& ranks, const std::string& label = "");

  // The ranks that remain when the group shrinks. Throws a UsageError if `excluded` has our own
  // rank, or one that the group lacks.
  [[nodiscard]] std::vector<int> ranks_without(std::span<const int> excluded) const;
  // Throws a UsageError if the group lacks one of `ranks`.
  void check(std::span<const int> ranks) const;

 private:
  const GroupRanks& parent_;
  std::mutex mutex_;
  std::map<std::string, int> counts_;  // By label and ranks.
};

}  // namespace mycoll
