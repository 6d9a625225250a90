#include "watch/gossip/host_pages.h"

#include <vector>

#include "base/interrupt.h"

namespace mycoll {

HostPages::HostPages(Bootstrap& bootstrap, const Fd& doorbell, Duration timeout) {
  const int rank = bootstrap.members().rank;
  const Fd page = create_shared_memory(sizeof(RankPage));
  own_ = &members_.try_emplace(rank, page, doorbell).first->second.page.as<RankPage>();

  const InterruptWatch interrupt;
  const WaitPolicy wait_policy{timeout, [&](int /*peer*/) {
                                 if (interrupt.is_due()) throw Fault("start-up was interrupted");
                               }};
  std::vector<int> awaited = bootstrap.hosts().local_peers_of(rank);
  for (const int peer : awaited) {
    bootstrap.send(peer, Topic::kHealth, {}, {page.number(), doorbell.number()}, wait_policy);
  }
  while (!awaited.empty()) {
    const IpcMessage hello = bootstrap.receive(Topic::kHealth, awaited, wait_policy);
    members_.try_emplace(hello.sender, hello.fds.at(0), hello.fds.at(1));
    std::erase(awaited, hello.sender);
  }
}

}  // namespace mycoll
