#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/hosts.h"
#include "base/layout/status_page.h"
#include "base/settings.h"
#include "net/bootstrap/rendezvous.h"
#include "net/control/network.h"
#include "net/local/ipc_socket.h"
#include "net/remote/rdma.h"

namespace mycoll {

// When to stop waiting for peers during set-up.
struct WaitPolicy {
  Duration timeout;
  // Called regularly while a peer keeps us waiting. It may throw.
  std::function<void(int peer)> on_wait = [](int /*peer*/) {};
  // May throw a better account than the one that would follow.
  std::function<void(ErrorKind kind, int peer)> give_up = [](ErrorKind /*trouble*/, int /*peer*/) {
  };
};

// The group's ranks, found through the store: who shares a host, and how to reach the others.
//
// Two ranks share a host if one can reach the other's mailbox, over which they then pass memory.
// Names play no part, since containers may share one and nothing else, or the reverse.
class Bootstrap {
 public:
  Bootstrap(Store& store, GroupRanks members, const Settings& settings, Duration timeout);

  [[nodiscard]] const GroupRanks& members() const { return members_; }
  // As the group has settled them.
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const Hosts& hosts() const { return hosts_; }
  // By rank.
  [[nodiscard]] const std::vector<Process>& processes() const { return processes_; }
  // Whatever MYCOLL_HOSTID pretends.
  [[nodiscard]] int ranks_on_machine() const { return ranks_on_machine_; }
  // The hosts as data sees them: ranks that may not share memory count as apart.
  [[nodiscard]] const Hosts& hosts_for(Topic links) const {
    return settings_.transports.is_local(links == Topic::kDeviceLinks) ? hosts_ : apart_;
  }

  // Null if no data has to cross the network.
  [[nodiscard]] Network* network() const { return network_.get(); }
  [[nodiscard]] const RdmaPorts& rdma() const { return rdma_; }
  // Of its fastest kind.
  [[nodiscard]] int rdma_ports_of(int rank) const { return network_ ? port_counts_[rank] : 0; }
  // Over how many connections the lanes to a remote peer are spread. All ranks agree on it.
  [[nodiscard]] int stripes() const { return stripes_; }

  // The rest is for the ranks of this host. No wait outlasts its patience or a peer's life; each
  // throws a Fault that names the peer.
  [[nodiscard]] bool is_alive(int peer) const { return IpcSocket::is_open(addresses_[peer]); }
  void send(int peer, Topic topic, const IpcMessage& message, const std::vector<int>& fds,
            const WaitPolicy& wait_policy);
  // The next letter from anyone. `awaited` are the peers that owe us one.
  IpcMessage receive(Topic topic, const std::vector<int>& awaited, const WaitPolicy& wait_policy);
  // Neither of these waits.
  bool try_send(int peer, Topic topic, const IpcMessage& message, const std::vector<int>& fds) {
    return ipc_socket_.send(addresses_[peer], topic, message, fds) ==
           IpcSocket::Delivery::kDelivered;
  }
  std::optional<IpcMessage> try_receive(Topic topic) {
    return ipc_socket_.receive(topic, Duration::zero());
  }

 private:
  void join_network(Rendezvous& rendezvous, Store& store, int host_leader);
  [[noreturn]] void throw_gone(int peer, const WaitPolicy& wait_policy) const;
  [[noreturn]] void throw_late(const std::vector<int>& peers, const WaitPolicy& wait_policy) const;

  GroupRanks members_;
  Settings settings_;
  IpcSocket ipc_socket_;
  std::vector<IpcAddress> addresses_;
  std::vector<Process> processes_;
  int ranks_on_machine_ = 0;
  Hosts hosts_;
  Hosts apart_;
  std::shared_ptr<Network> network_;
  RdmaPorts rdma_;
  std::vector<int> port_counts_;  // By rank.
  int stripes_ = 1;
};

}  // namespace mycoll
