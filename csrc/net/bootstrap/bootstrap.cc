#include "net/bootstrap/bootstrap.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/portable.h"

namespace mycoll {

namespace {

// Clouds and congestion control both cap the rate of each TCP flow, so a host should have several
// flows to each other host.
constexpr int kFlowsPerHost = 4;

// Identifies the running kernel and the network namespace. Clones of one virtual machine can share
// the result, so it is only a hint.
std::string machine_id() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network{};
  stat("/proc/thread-self/ns/net", &network);
  return concat(boot, '/', network.st_ino);
}

uint64_t digest_of(const std::string& text) {
  return keyed_hash({}, std::as_bytes(std::span(text)));
}

// The number of stripes per peer: enough for each host's ranks together to use all its fastest RDMA
// ports or, without RDMA, to have kFlowsPerHost flows. Tuning::net_stripes overrides it.
int stripes_for(const Hosts& hosts, const std::vector<int>& port_counts, const Tuning& tuning) {
  int wanted = static_cast<int>(tuning.net_stripes);
  for (int rank = 0; rank < hosts.ranks() && tuning.net_stripes == 0; ++rank) {
    const int paths = port_counts[rank] > 0 ? port_counts[rank] : kFlowsPerHost;
    wanted = std::max(wanted, ceil_div(paths, hosts.size(hosts.host_of(rank))));
  }
  return std::clamp(wanted, 1, kMaxStripes);
}

// A group on one host, until the rendezvous shows otherwise.
GroupInfo initial_info(const GroupRanks& members, const Settings& settings) {
  const Hosts one = Hosts::one(members.ranks);
  return {.members = members,
          .settings = settings,
          .processes = {},
          .hosts = one,
          .cpu_hosts = one,
          .cuda_hosts = one,
          .rdma = {},
          .rdma_port_counts = std::vector<int>(members.ranks)};
}

Hosts hosts_for_tensors(const GroupInfo& group, bool on_cuda) {
  return group.settings.transports.is_local(on_cuda) ? group.hosts
                                                     : Hosts::one_each(group.members.ranks);
}

}  // namespace

Bootstrap::Bootstrap(Store& store, const GroupRanks& members, const Settings& settings,
                     Duration timeout)
    : group_(initial_info(members, settings)), local_peers_(group_) {
  Rendezvous rendezvous(store, members, settings.summary(), timeout);
  const std::vector<int> host_members = find_host_members(rendezvous);
  // Only now is it known whether any rank asks for reproducible sums.
  group_.settings.check_compression(settings.compression);
  if (std::ssize(host_members) < members.ranks || hosts_for_tensors(group_, false).count() > 1) {
    join_network(rendezvous, store, host_members.front());
  }
}

std::vector<int> Bootstrap::find_host_members(Rendezvous& rendezvous) {
  const uint64_t own_label = digest_of(group_.settings.network.host_id);
  const uint64_t own_machine = digest_of(machine_id());
  const IpcAddress& own_address = local_peers_.own_address();
  const Process own = Process::current();
  const std::vector<std::string> entries = rendezvous.all_gather(
      concat(own_address.name, ' ', own_address.secret, ' ', own_label, ' ', own_machine, ' ',
             group_.settings.asks_for_reproducible, ' ', own.pid, ' ', own.host));

  std::vector<IpcAddress> addresses;
  std::vector<int> host_members;
  for (int rank = 0; rank < group_.members.ranks; ++rank) {
    IpcAddress& address = addresses.emplace_back();
    Process& process = group_.processes.emplace_back();
    uint64_t label = 0;
    uint64_t machine = 0;
    bool asks_for_reproducible = false;
    std::istringstream(entries[rank]) >> address.name >> address.secret >> label >> machine >>
        asks_for_reproducible >> process.pid >> process.host;
    group_.settings.is_reproducible |= asks_for_reproducible;

    const bool is_here = rank == group_.members.rank || IpcSocket::is_within_reach(address);
    // A rank on this machine whose socket is gone has probably died while it waited for the others.
    // It will miss the next round, so that round need not wait for the full timeout.
    if (!is_here && machine == own_machine) rendezvous.shorten_timeout(std::chrono::seconds(5));
    if (is_here) ++group_.ranks_on_machine;
    if (is_here && label == own_label) host_members.push_back(rank);
  }
  local_peers_.set_addresses(std::move(addresses));
  return host_members;
}

void Bootstrap::join_network(Rendezvous& rendezvous, Store& store, int host_leader) {
  const GroupRanks& members = group_.members;
  const Settings& settings = group_.settings;
  const bool is_one_machine = group_.ranks_on_machine == members.ranks;
  try {
    require(settings.transports.has_network(),
            "the ranks are on several hosts, but MYCOLL_TRANSPORTS has neither ib nor tcp");
    allow_many_sockets();
    std::vector<Interface> all = list_interfaces();
    const std::vector<Interface> chosen = choose_interfaces(
        all, settings.network.interfaces,
        is_one_machine ? std::nullopt : own_address_towards(store.host()), is_one_machine);
    network_ =
        std::make_shared<Network>(Credentials{rendezvous.secret(), members.rank, members.ranks},
                                  chosen, std::move(all), settings.log);
    group_.rdma =
        settings.transports.ib ? find_rdma_ports(settings) : RdmaPorts{{}, "it is turned off"};
  } catch (const Error& error) {
    rendezvous.fail(error.what());
  }

  const std::vector<std::string> entries = rendezvous.all_gather(
      concat(host_leader, ' ', group_.rdma.fastest_count(), ' ', network_->listing()));
  std::vector<int> host_leaders(members.ranks);
  std::vector<std::string> listings(members.ranks);
  for (int rank = 0; rank < members.ranks; ++rank) {
    std::istringstream(entries[rank]) >> host_leaders[rank] >> group_.rdma_port_counts[rank] >>
        listings[rank];
  }
  network_->set_directory(std::move(listings));
  group_.hosts = Hosts(host_leaders);
  group_.cpu_hosts = hosts_for_tensors(group_, false);
  group_.cuda_hosts = hosts_for_tensors(group_, true);
  group_.stripes = stripes_for(group_.hosts, group_.rdma_port_counts, settings.tuning);
  if (members.rank == 0)
    settings.log.info(members.ranks, " ranks on ", group_.hosts.count(), " hosts");
}

}  // namespace mycoll
