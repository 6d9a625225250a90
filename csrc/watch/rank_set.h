#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/portable.h"

namespace mycoll {

// A subset of a group's ranks, with a bit for each. Sets that are combined must be of one group.
class RankSet {
 public:
  explicit RankSet(int ranks) : ranks_(ranks), words_(ceil_div(ranks, kWordBits)) {}

  [[nodiscard]] int group_size() const { return ranks_; }

  void insert(int rank) { words_.at(rank / kWordBits) |= uint64_t{1} << rank % kWordBits; }
  void insert(const RankSet& others) {
    std::ranges::transform(words_, others.words_, words_.begin(), std::bit_or());
  }
  [[nodiscard]] bool contains(int rank) const {
    return (words_.at(rank / kWordBits) >> rank % kWordBits & 1) != 0;
  }

  // The ranks in the set, in rising order.
  [[nodiscard]] std::vector<int> members() const { return those(true); }
  // The group's ranks that are not in the set, in rising order.
  [[nodiscard]] std::vector<int> non_members() const { return those(false); }

  [[nodiscard]] std::span<const uint64_t> words() const { return words_; }
  [[nodiscard]] std::span<uint64_t> words() { return words_; }

  bool operator==(const RankSet&) const = default;

 private:
  static constexpr int kWordBits = 64;

  [[nodiscard]] std::vector<int> those(bool are_members) const {
    std::vector<int> found;
    for (int rank = 0; rank < ranks_; ++rank) {
      if (contains(rank) == are_members) found.push_back(rank);
    }
    return found;
  }

  int ranks_;
  std::vector<uint64_t> words_;
};

}  // namespace mycoll
