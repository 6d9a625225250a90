#pragma once

#include <string>
#include <vector>

#include "base/error.h"

namespace mycoll {

inline constexpr int kAnyRank = -1;

// Where a rank runs, as an operator would look for it.
struct Process {
  std::string host;
  int pid = 0;

  static Process current();
};

// Who is in a group, and what to call them in a message.
struct GroupRanks {
  int rank = 0;
  int ranks = 1;
  std::vector<int> global_ranks;  // Empty if they are the group's own.

  [[nodiscard]] int global_rank_of(int member) const {
    return global_ranks.empty() ? member : global_ranks.at(member);
  }

  [[nodiscard]] std::string name(int member) const;
  // For example "ranks 0-2, 5". `members` must rise. A very long list is cut short.
  [[nodiscard]] std::string names(const std::vector<int>& listed) const;
  [[nodiscard]] std::vector<int> peers() const;
};

}  // namespace mycoll
