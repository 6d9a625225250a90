#pragma once

#include <map>

#include "net/local/local_peers.h"
#include "os/shared_memory.h"

namespace mycoll {

// Sends `own`, a memfd of `bytes` bytes, to every other rank of this host, and maps theirs and
// ours. All the host's ranks must call it. The result is by rank. Throws a Fault if a peer ends or
// is late, or on Ctrl-C.
std::map<int, Mapping> exchange_memory(const GroupInfo& group, LocalPeers& peers, Topic topic,
                                       const Fd& own, size_t bytes, const WaitPolicy& wait_policy);

// One T for each rank of this host, in shared memory that all of them map. A rank's T stays valid
// after that rank has exited.
template <class T>
class SharedPerRank {
 public:
  // `own` is shared memory that holds this rank's T. Returns when all ranks have exchanged theirs.
  SharedPerRank(const GroupInfo& group, LocalPeers& peers, Topic topic, const Fd& own,
                const WaitPolicy& wait_policy)
      : mappings_(exchange_memory(group, peers, topic, own, sizeof(T), wait_policy)),
        own_(of(group.members.rank)) {}

  [[nodiscard]] T& own() const { return *own_; }
  // The T of `rank`. Null for a rank of another host.
  [[nodiscard]] T* of(int rank) const {
    const auto found = mappings_.find(rank);
    return found != mappings_.end() ? &found->second.template as<T>() : nullptr;
  }
  // As of(), but the pointer keeps the memory mapped. `rank` must be on this host.
  [[nodiscard]] std::shared_ptr<T> share(int rank) const {
    return std::static_pointer_cast<T>(mappings_.at(rank).share());
  }

 private:
  std::map<int, Mapping> mappings_;
  T* own_;
};

}  // namespace mycoll
