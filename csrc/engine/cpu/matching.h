#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "engine/cpu/stall_watch.h"
#include "engine/request.h"

namespace mycoll {

// The receives that no message has matched yet. An operation takes logarithmic time, however many
// there are.
class PostedReceives {
 public:
  struct Receive {
    RequestPtr request;
    Signature signature;
    AwaitedCall awaited;
    StallWatch watch;
  };

  void add(Receive receive);
  // Lets the request time out from now on. Does nothing if it is not among these receives.
  void mark_awaited(const Request& request);
  // Whether some receive would take a message from `sender`, given the right tag.
  [[nodiscard]] bool listens_to(int sender) const {
    return by_source_.contains(sender) || by_source_.contains(kAnyRank);
  }
  // Removes the oldest receive that takes a message with this sender and tag.
  std::optional<Receive> take(int sender, int tag);
  // Removes all receives, and appends their requests to `requests`.
  void take_all(std::vector<RequestPtr>& requests);

  // To be called after an attempt in which no message moved. For each source it watches one receive
  // only, the oldest that is awaited, since that would time out first.
  void watch(Health& health);

 private:
  // The receives from one rank, or those from any rank. They are keyed by Request::number.
  struct Source {
    std::map<uint64_t, Receive> receives;
    std::set<std::pair<int, uint64_t>> by_tag;
    std::set<uint64_t> awaited;
  };

  // The number of the oldest receive with exactly this source and tag. UINT64_MAX if there is none.
  [[nodiscard]] uint64_t oldest(int source, int tag) const;

  std::map<int, Source> by_source_;  // No Source is empty.
};

// The messages that arrived before their receives. An operation takes logarithmic time, times the
// number of senders for a receive from any rank.
class UnexpectedMessages {
 public:
  struct Message {
    int sender;
    int tag;
    Signature signature;
    std::vector<std::byte> data;
  };

  void add(Message message);
  // Removes the oldest message with this tag from `source`, which may be kAnyRank.
  std::optional<Message> take(int source, int tag);
  void clear() { messages_.clear(); }

 private:
  using Key = std::tuple<int, int, uint64_t>;  // The tag, the sender and the order of arrival.

  std::map<Key, Message> messages_;
  uint64_t arrivals_ = 0;
};

}  // namespace mycoll
