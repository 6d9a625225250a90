#pragma once

#include <memory>

#include "net/bootstrap/rendezvous.h"
#include "net/control/network.h"
#include "net/group_info.h"
#include "net/local/local_peers.h"

namespace mycoll {

// Joins a group through the store, and owns the results: the group's description, and the means to
// reach peers on this host and on others.
//
// Two ranks share a host if one can reach the other's Unix socket, over which they then pass
// memory. Host names play no part, since containers may share a name and nothing else, or the
// reverse.
class Bootstrap {
 public:
  // Returns when all ranks have joined. Throws a Fault that names the ranks which did not.
  Bootstrap(Store& store, const GroupRanks& members, const Settings& settings, Duration timeout);
  Bootstrap(const Bootstrap&) = delete;
  Bootstrap& operator=(const Bootstrap&) = delete;

  [[nodiscard]] const GroupInfo& group() const { return group_; }
  [[nodiscard]] LocalPeers& local_peers() { return local_peers_; }
  // Null if no data has to cross the network.
  [[nodiscard]] Network* network() const { return network_.get(); }
  // Call this once all ranks are known to have joined. Until then, some may be asking this one.
  void finish() {
    rendezvous_.reset();
    if (network_) network_->become_patient();
  }

 private:
  // The first round of the rendezvous. Returns the ranks of this host, in rising order.
  std::vector<int> find_host_members(Rendezvous& rendezvous);
  // The second round, which exchanges TCP addresses. `host_leader` is this host's lowest rank.
  void join_network(Rendezvous& rendezvous, Store& store, int host_leader);

  GroupInfo group_;
  LocalPeers local_peers_;
  std::unique_ptr<Rendezvous> rendezvous_;
  std::shared_ptr<Network> network_;
};

}  // namespace mycoll
