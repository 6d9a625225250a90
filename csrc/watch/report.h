#pragma once

#include <string>
#include <vector>

#include "base/group_ranks.h"
#include "watch/history.h"
#include "watch/status_query.h"

namespace mycoll {

// Why a group has failed, as all its ranks are told.
struct Report {
  static constexpr size_t kMaxText = 4096;  // Longer text is cut on its way.

  std::string text;
  // Those that the others would go on without, in rising order.
  std::vector<int> missing = {};  // NOLINT(readability-redundant-member-init): g++ wants it.
  bool is_abort = false;          // The program asked for it, so there is nothing to explain.
};

// Puts the answers about a fault into words. `processes` is by rank.
Report report_on(const StatusQuery& query, const GroupRanks& members,
                 const std::vector<Process>& processes);

// A line for each call.
std::string list_calls(const std::vector<CallRecord>& records);

}  // namespace mycoll
