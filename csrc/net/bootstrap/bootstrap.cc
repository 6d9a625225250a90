#include "net/bootstrap/bootstrap.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/portable.h"
#include "os/cores.h"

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

// The number of stripes per peer: enough for each host's ranks together to have `queue_pairs` on
// each of its fastest RDMA ports or, without RDMA, kFlowsPerHost flows. Tuning::net_stripes
// overrides it.
int stripes_for(const Hosts& hosts, const std::vector<int>& port_counts, int queue_pairs,
                const Tuning& tuning) {
  int wanted = static_cast<int>(tuning.net_stripes);
  for (int rank = 0; rank < hosts.ranks() && tuning.net_stripes == 0; ++rank) {
    const int sharers = hosts.size(hosts.host_of(rank));
    wanted =
        std::max(wanted, port_counts[rank] > 0 ? queue_pairs * ceil_div(port_counts[rank], sharers)
                                               : ceil_div(kFlowsPerHost, sharers));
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
  return group.settings.transports.is_local(on_cuda) ? group.hosts : group.hosts.split();
}

LocalPeers open_local_peers(const GroupInfo& group, Store& store, Duration timeout) try {
  return LocalPeers(group);
} catch (const Error& error) {
  Rendezvous(store, group.members, "", timeout).fail(error.what());
}

// What a rank tells all others in the first round.
struct Introduction {
  IpcAddress address;
  uint64_t host_label = 0;
  uint64_t machine = 0;
  bool asks_for_reproducible = false;
  bool is_bound_to_gpu = false;
  AllowedTransports transports;
  CoreLimits core_limits{};  // Only their identities travel.
  Process process;

  template <class Self, class Visit>
  static void visit_fields(Self& self, const Visit& visit) {
    visit(self.address.name, self.address.secret, self.host_label, self.machine,
          self.asks_for_reproducible, self.is_bound_to_gpu, self.transports.p2p,
          self.transports.shm, self.transports.ib, self.transports.tcp,
          self.core_limits[0].identity, self.core_limits[1].identity, self.process.pid,
          self.process.host);
  }
  [[nodiscard]] std::string write() const {
    std::ostringstream words;
    visit_fields(*this, [&](const auto&... fields) { ((words << fields << ' '), ...); });
    return words.str();
  }
  static Introduction read(const std::string& text) {
    Introduction introduction;
    std::istringstream words(text);
    visit_fields(introduction, [&](auto&... fields) { (words >> ... >> fields); });
    return introduction;
  }
};

// `neighbours` are the ranks on our machine, ourselves included.
int cores_among(const CoreLimits& own, const std::vector<CoreLimits>& neighbours) {
  int cores = std::numeric_limits<int>::max();
  for (size_t kind = 0; kind < own.size(); ++kind) {
    const auto sharers = std::ranges::count_if(neighbours, [&](const CoreLimits& theirs) {
      return theirs.at(kind).identity == own.at(kind).identity;
    });
    cores = std::min(cores, fair_share_of(own.at(kind), static_cast<int>(sharers)));
  }
  return cores;
}

// Narrows `own` so that all ranks agree on which of their links stay within a host. Each pair of
// ranks chooses between ib and tcp for itself.
AllowedTransports agreed_transports(AllowedTransports own,
                                    const std::vector<AllowedTransports>& by_rank,
                                    const std::vector<int>& host_members) {
  own.shm = std::ranges::all_of(by_rank, &AllowedTransports::shm);
  own.p2p = own.shm ? std::ranges::all_of(host_members, [&](int rank) { return by_rank[rank].p2p; })
                    : std::ranges::all_of(by_rank, &AllowedTransports::p2p);
  // A rank without a network relies on the others to stay within the host too.
  if (own.p2p && host_members.size() == by_rank.size() &&
      !std::ranges::all_of(by_rank, &AllowedTransports::has_network)) {
    own.ib = own.tcp = false;
  }
  return own;
}

}  // namespace

Bootstrap::Bootstrap(Store& store, const GroupRanks& members, const Settings& settings,
                     Duration timeout)
    : group_(initial_info(members, settings)),
      local_peers_(open_local_peers(group_, store, timeout)),
      rendezvous_(std::make_unique<Rendezvous>(store, members, settings.summary(), timeout)) {
  Rendezvous& rendezvous = *rendezvous_;
  for (const std::string& warning : settings.warnings) settings.log.warn(warning);
  const std::vector<int> host_members = find_host_members(rendezvous);
  group_.id = keyed_hash(rendezvous.secret(), {});
  const bool needs_network =
      std::ssize(host_members) < members.ranks || hosts_for_tensors(group_, false).count() > 1;
  if (!needs_network) rendezvous.pass_tables_on({}, settings.log);
  // Only now is it known whether any rank asks for reproducible sums.
  group_.settings.check_compression(settings.compression);
  const AllowedTransports& agreed = group_.settings.transports;
  if (needs_network) {
    join_network(rendezvous, store, host_members.front());
  } else if (members.ranks > 1 && !agreed.shm && !agreed.p2p) {
    rendezvous.fail("its MYCOLL_TRANSPORTS has no transport that all other ranks allow");
  }
}

std::vector<int> Bootstrap::find_host_members(Rendezvous& rendezvous) {
  Settings& settings = group_.settings;
  const Introduction own{.address = local_peers_.own_address(),
                         .host_label = digest_of(settings.network.host_id),
                         .machine = digest_of(machine_id()),
                         .asks_for_reproducible = settings.asks_for_reproducible,
                         .is_bound_to_gpu = settings.is_bound_to_gpu,
                         .transports = settings.transports,
                         .core_limits = own_core_limits(),
                         .process = Process::current()};
  const std::vector<std::string> entries = rendezvous.all_gather(own.write());

  std::vector<IpcAddress> addresses;
  std::vector<AllowedTransports> transports;
  std::vector<CoreLimits> neighbours;
  std::vector<int> host_members;
  for (int rank = 0; rank < group_.members.ranks; ++rank) {
    const Introduction theirs = Introduction::read(entries[rank]);
    addresses.push_back(theirs.address);
    transports.push_back(theirs.transports);
    group_.processes.push_back(theirs.process);
    settings.is_reproducible |= theirs.asks_for_reproducible;
    group_.are_all_bound_to_gpus &= theirs.is_bound_to_gpu;

    const bool is_here = rank == group_.members.rank || IpcSocket::is_within_reach(theirs.address);
    // A rank on this machine whose socket is gone has probably died while it waited for the others.
    // It will miss the next round, so that round need not wait for the full timeout.
    if (!is_here && theirs.machine == own.machine) {
      rendezvous.shorten_timeout(std::chrono::seconds(5));
    }
    if (is_here) neighbours.push_back(theirs.core_limits);
    if (is_here && theirs.host_label == own.host_label) host_members.push_back(rank);
  }
  local_peers_.set_addresses(std::move(addresses));
  group_.ranks_on_machine = static_cast<int>(neighbours.size());
  group_.cores = cores_among(own.core_limits, neighbours);
  settings.transports = agreed_transports(own.transports, transports, host_members);
  return host_members;
}

void Bootstrap::join_network(Rendezvous& rendezvous, Store& store, int host_leader) {
  const GroupRanks& members = group_.members;
  const Settings& settings = group_.settings;
  const bool is_one_machine = group_.ranks_on_machine == members.ranks;
  const Credentials credentials{rendezvous.secret(), members.rank, members.ranks};
  std::vector<Interface> all;
  try {
    require(settings.transports.has_network(),
            "the ranks are on several hosts, but MYCOLL_TRANSPORTS has neither ib nor tcp");
    allow_many_sockets();
    all = list_interfaces();
    const std::vector<Interface> chosen = choose_interfaces(
        all, settings.network.interfaces,
        is_one_machine ? std::nullopt : own_address_towards(store.host()), is_one_machine);
    network_ = std::make_shared<Network>(credentials, chosen, settings.log);
    rendezvous.pass_tables_on(chosen, settings.log);
    group_.rdma = settings.transports.ib
                      ? find_rdma_ports(settings)
                      : RdmaPorts{{}, "it is turned off by " + settings.network.ib_disabled_by};
  } catch (const Error& error) {
    rendezvous.fail(error.what());
  }

  const std::vector<std::string> entries =
      rendezvous.all_gather(concat(host_leader, ' ', group_.rdma.fastest_count(), ' ',
                                   settings.network.queue_pairs, ' ', network_->listing()));
  std::vector<int> host_leaders(members.ranks);
  std::vector<std::string> listings(members.ranks);
  std::vector<int> queue_pairs(members.ranks);
  for (int rank = 0; rank < members.ranks; ++rank) {
    std::istringstream(entries[rank]) >> host_leaders[rank] >> group_.rdma_port_counts[rank] >>
        queue_pairs[rank] >> listings[rank];
  }
  group_.hosts = Hosts(host_leaders);
  network_->set_directory(
      Directory::make(credentials, group_.hosts, std::move(listings), std::move(all)));
  if (const std::optional<Cabling>& cabling = network_->directory().cabling()) {
    group_.hosts = group_.hosts.cabled_in(cabling->ring());
  }
  group_.cpu_hosts = hosts_for_tensors(group_, false);
  group_.cuda_hosts = hosts_for_tensors(group_, true);
  group_.stripes = stripes_for(group_.hosts, group_.rdma_port_counts, std::ranges::max(queue_pairs),
                               settings.tuning);
  if (members.rank == 0)
    settings.log.info(members.ranks, " ranks on ", group_.hosts.count(), " hosts",
                      group_.hosts.is_switched() ? "" : " that are cabled to each other");
}

}  // namespace mycoll
