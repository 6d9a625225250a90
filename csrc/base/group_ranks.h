#pragma once

#include <string>
#include <vector>

#include "base/error.h"

namespace mycoll {

inline constexpr int kAnyRank = -1;

// The host name and pid of a rank, by which an operator can find it.
struct Process {
  std::string host;
  int pid = 0;

  static Process current();
};

// A group's size, this process's rank in it, and how to name its ranks in error messages.
struct GroupRanks {
  int rank = 0;
  int ranks = 1;
  std::vector<int> global_ranks;  // By rank in the group. Empty if the two numberings are the same.

  [[nodiscard]] int global_rank_of(int member) const {
    return global_ranks.empty() ? member : global_ranks.at(member);
  }

  // For example "rank 1 (global rank 5)", or "any rank" for kAnyRank.
  [[nodiscard]] std::string name(int member) const;
  // For example "ranks 0-2, 5". `listed` must be in rising order. A very long list is cut short.
  [[nodiscard]] std::string names(const std::vector<int>& listed) const;
  // All ranks but this process's own, in rising order.
  [[nodiscard]] std::vector<int> peers() const;
};

}  // namespace mycoll
