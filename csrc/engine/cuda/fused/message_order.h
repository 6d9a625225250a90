// The order in which a batch of CUDA messages is dealt out to kernels.
#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "engine/call.h"

namespace mycoll {

// Numbers a message's link: its peer and direction.
inline size_t link_of(const Call& message) {
  return 2 * static_cast<size_t>(message.root) + (message.collective == Collective::kRecv ? 1 : 0);
}

// A send to rank + d, a receive from rank - d, or both. They must share a kernel.
using Exchange = std::vector<const Call*>;

// A large batch needs several kernels, which run one after another. All ranks take every link's
// first message before any second one, and within such a turn go by rising d. So wherever each
// cuts its list, the earliest unfinished exchange is running on all of them.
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
