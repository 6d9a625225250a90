#pragma once

#include <string>
#include <vector>

#include "base/error.h"

namespace mycoll {

inline constexpr int kAnyRank = -1;

// Who is in a group, and what to call them in a message.
struct Roster {
  int rank = 0;
  int ranks = 1;
  std::vector<int> global_ranks;  // Empty if they are the group's own.

  [[nodiscard]] int global_rank_of(int member) const {
    return global_ranks.empty() ? member : global_ranks.at(member);
  }

  [[nodiscard]] std::string name(int member) const {
    if (member == kAnyRank) return "any rank";
    if (global_rank_of(member) == member) return concat("rank ", member);
    return concat("rank ", member, " (global rank ", global_rank_of(member), ')');
  }

  [[nodiscard]] std::string names(const std::vector<int>& members) const {
    std::string text;
    for (const int member : members) text += (text.empty() ? "" : ", ") + name(member);
    return text;
  }

  [[nodiscard]] std::vector<int> peers() const {
    std::vector<int> others;
    for (int member = 0; member < ranks; ++member) {
      if (member != rank) others.push_back(member);
    }
    return others;
  }
};

}  // namespace mycoll
