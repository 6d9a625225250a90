// The order in which a batch of CUDA messages is dealt out to kernels.
#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "engine/call.h"

namespace mycoll {

// An index for a message's peer and direction, below twice the number of ranks.
inline size_t link_of(const Call& message) {
  return 2 * static_cast<size_t>(message.root) + (message.collective == Collective::kRecv ? 1 : 0);
}

// For some distance d, a send to rank + d, a receive from rank - d, or both. The two must share a
// kernel.
using Exchange = std::vector<const Call*>;

// Groups a batch of messages into exchanges, in the order in which to launch them. The result
// points into `messages`.
//
// A large batch needs several kernels, which run one after another. Round r holds the r-th message
// of every link, sorted by rising distance d. All ranks use this order, so wherever each cuts its
// list into kernels, the earliest unfinished exchange is running on all of them, and they cannot
// deadlock.
inline std::vector<Exchange> in_rounds(std::span<const Call> messages, const GroupRanks& members) {
  std::vector<int> rounds(2 * static_cast<size_t>(members.ranks));
  std::map<std::pair<int, int64_t>, Exchange> by_round_and_shift;
  for (const Call& message : messages) {
    const int64_t ahead = message.root - members.rank;
    const int64_t shift = message.collective == Collective::kSend ? ahead : -ahead;
    by_round_and_shift[{rounds[link_of(message)]++, (shift + members.ranks) % members.ranks}]
        .push_back(&message);
  }
  std::vector<Exchange> exchanges;
  exchanges.reserve(by_round_and_shift.size());
  for (auto& [key, exchange] : by_round_and_shift) exchanges.push_back(std::move(exchange));
  return exchanges;
}

}  // namespace mycoll
