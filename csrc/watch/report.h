#pragma once

#include <string>
#include <vector>

#include "base/group_ranks.h"
#include "watch/history.h"
#include "watch/status_query.h"

namespace mycoll {

// What a waiting CUDA call can hold up, with the remedies.
inline constexpr const char* kCudaStallAdvice =
    "until it ends, CUDA itself can hold up other work: the first use of a kernel, by lazy loading "
    "(set CUDA_MODULE_LOADING=EAGER); streams that share a hardware queue (set "
    "CUDA_DEVICE_MAX_CONNECTIONS=32); freeing GPU memory or making streams; and anything at all "
    "once 128 kernels wait (use batch_isend_irecv)";

// Why a group has failed, as all its ranks are told.
struct Report {
  static constexpr size_t kMaxText = 4096;  // Longer text is cut when the report is encoded.

  std::string text;
  // The ranks that are to blame, and that the others could go on without, in rising order.
  std::vector<int> missing = {};  // NOLINT(readability-redundant-member-init): g++ wants it.
  bool is_abort = false;          // The program asked for the abort, so it is not logged.
  bool is_timeout = false;
};

// Writes the report for a query about a fault, from the replies so far. `processes` is by rank.
Report report_on(const StatusQuery& query, const GroupRanks& members,
                 const std::vector<Process>& processes);

// Describes each call, with its age and duration, on an indented line that starts with a newline.
std::string list_calls(const std::vector<CallRecord>& records);

}  // namespace mycoll
