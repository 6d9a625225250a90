#include "watch/gossip/host_pages.h"

#include <vector>

#include "base/interrupt.h"

namespace mycoll {

HostPages::HostPages(Neighbours& neighbours, const Fd& doorbell, Duration timeout) {
  const int rank = neighbours.roster().rank;
  const Fd page = create_shared_memory(sizeof(RankPage));
  own_ = &members_.try_emplace(rank, page, doorbell).first->second.page.as<RankPage>();

  const InterruptWatch interrupt;
  const Patience patience{timeout, [&](int /*peer*/) {
                            if (interrupt.is_due()) throw Fault("start-up was interrupted");
                          }};
  std::vector<int> awaited = neighbours.hosts().mates_of(rank);
  for (const int peer : awaited) {
    neighbours.send(peer, Topic::kHealth, {}, {page.number(), doorbell.number()}, patience);
  }
  while (!awaited.empty()) {
    const Letter hello = neighbours.receive(Topic::kHealth, awaited, patience);
    members_.try_emplace(hello.sender, hello.fds.at(0), hello.fds.at(1));
    std::erase(awaited, hello.sender);
  }
}

}  // namespace mycoll
