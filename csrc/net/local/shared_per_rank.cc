#include "net/local/shared_per_rank.h"

#include "base/interrupt.h"

namespace mycoll {

std::map<int, Mapping> exchange_memory(const GroupInfo& group, LocalPeers& peers, Topic topic,
                                       const Fd& own, size_t bytes, Duration timeout) {
  std::map<int, Mapping> mappings;
  mappings.try_emplace(group.members.rank, own, bytes);

  const InterruptWatch interrupt;
  const WaitPolicy wait_policy{timeout, [&](int /*peer*/) {
                                 if (interrupt.is_due()) throw Fault("start-up was interrupted");
                               }};
  std::vector<int> awaited = group.hosts.local_peers_of(group.members.rank);
  for (const int peer : awaited) peers.send(peer, topic, {}, {own.number()}, wait_policy);
  while (!awaited.empty()) {
    const IpcMessage message = peers.receive(topic, awaited, wait_policy);
    mappings.try_emplace(message.sender, message.fds.at(0), bytes);
    std::erase(awaited, message.sender);
  }
  return mappings;
}

}  // namespace mycoll
