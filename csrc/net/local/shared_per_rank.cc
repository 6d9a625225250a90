#include "net/local/shared_per_rank.h"

#include "base/error.h"

namespace mycoll {

std::map<int, Mapping> exchange_memory(const GroupInfo& group, LocalPeers& peers, Topic topic,
                                       const Fd& own, size_t bytes, const WaitPolicy& wait_policy) {
  std::map<int, Mapping> mappings;
  mappings.try_emplace(group.members.rank, own, bytes);

  std::vector<int> awaited = group.hosts.local_peers_of(group.members.rank);
  for (const int peer : awaited) peers.send(peer, topic, {}, {own.number()}, wait_policy);
  while (const auto message = peers.receive(topic, [&] { return awaited; }, wait_policy)) {
    if (message->fds.empty()) throw Error("a peer's shared memory did not arrive");
    mappings.try_emplace(message->sender, message->fds.front(), bytes);
    std::erase(awaited, message->sender);
  }
  return mappings;
}

}  // namespace mycoll
