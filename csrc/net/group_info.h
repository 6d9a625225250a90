#pragma once

#include <vector>

#include "base/group_ranks.h"
#include "base/hosts.h"
#include "base/settings.h"
#include "net/rdma_ports.h"

namespace mycoll {

// What one rank learns about its group while joining it. It never changes afterwards, so any thread
// may read it.
struct GroupInfo {
  GroupRanks members;
  uint64_t id = 0;  // Random, and the same on all ranks.
  // This rank's settings, as changed by those of other ranks: reproducibility, and the transports.
  Settings settings;
  std::vector<Process> processes;     // By rank.
  bool are_all_bound_to_gpus = true;  // See Settings::is_bound_to_gpu.

  Hosts hosts;  // Which ranks can pass memory to each other.
  // `hosts` as the links for CPU tensors see it. If the settings forbid every transport within a
  // host, each rank counts as a host of its own.
  Hosts cpu_hosts;
  // `hosts` as the links for CUDA tensors see it, by the rule for `cpu_hosts`.
  Hosts cuda_hosts;
  int ranks_on_machine = 0;  // How many ranks run on our machine, whatever their MYCOLL_HOSTID.
  int cores = 1;  // How many threads this rank can keep busy without taking another rank's core.

  RdmaPorts rdma;                     // This rank's ports. Empty unless data crosses the network.
  std::vector<int> rdma_port_counts;  // By rank: how many ports of its fastest kind it has.
  int stripes = 1;  // The number of connections to each remote peer. All ranks agree on it.

  // The ranks of our host, ourselves included, in rising order.
  [[nodiscard]] const std::vector<int>& host_members() const {
    return hosts.members(hosts.host_of(members.rank));
  }
  [[nodiscard]] int local_rank() const { return hosts.local_rank_of(members.rank); }
};

}  // namespace mycoll
