#include "engine/membership/subgroups.h"

#include <algorithm>
#include <numeric>

#include "net/secret.h"

namespace mycoll {

Subgroup Subgroups::next(const std::vector<int>& ranks, const std::string& label) {
  GroupRanks members{static_cast<int>(std::ranges::find(ranks, parent_.rank) - ranks.begin()),
                     static_cast<int>(ranks.size()),
                     {}};
  std::string name = label + ':';
  for (const int rank : ranks) {
    members.global_ranks.push_back(parent_.global_rank_of(rank));
    name += concat(rank, ',');
  }
  const std::scoped_lock lock(mutex_);
  const uint64_t count = ++counts_[name];
  return {std::move(members), keyed_hash({count, 0}, std::as_bytes(std::span(name)))};
}

std::vector<int> Subgroups::ranks_without(std::span<const int> excluded) const {
  check(excluded);
  const auto is_excluded = [&](int rank) { return std::ranges::count(excluded, rank) != 0; };
  require(!is_excluded(parent_.rank), parent_.name(parent_.rank), " cannot exclude itself");
  std::vector<int> ranks(parent_.ranks);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::erase_if(ranks, is_excluded);
  return ranks;
}

void Subgroups::check(std::span<const int> ranks) const {
  for (const int rank : ranks) {
    require(rank >= 0 && rank < parent_.ranks, "there is no rank ", rank, " in a group of ",
            parent_.ranks);
  }
}

}  // namespace mycoll
