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
// to each other host.
constexpr int kFlowsPerHost = 4;

// Equal for processes in one network namespace, but also on clones of one virtual machine.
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

// Enough for the ranks of every host to use all its RDMA ports, or to have those flows.
int stripes_for(const Hosts& hosts, const std::vector<int>& port_counts, const Tuning& tuning) {
  int wanted = static_cast<int>(tuning.net_stripes);
  for (int rank = 0; rank < hosts.ranks() && tuning.net_stripes == 0; ++rank) {
    const int paths = port_counts[rank] > 0 ? port_counts[rank] : kFlowsPerHost;
    wanted = std::max(wanted, ceil_div(paths, hosts.size(hosts.host_of(rank))));
  }
  return std::clamp(wanted, 1, kMaxStripes);
}

}  // namespace

Bootstrap::Bootstrap(Store& store, GroupRanks members, const Settings& settings, Duration timeout)
    : members_(std::move(members)),
      settings_(settings),
      ipc_socket_(members_.rank, members_.ranks),
      hosts_(Hosts::one(members_.ranks)),
      apart_(Hosts::one_each(settings.transports.is_local(false) ? 0 : members_.ranks)) {
  Rendezvous rendezvous(store, members_, settings.summary(), timeout);
  const uint64_t own_label = digest_of(settings.network.host_id);
  const uint64_t own_machine = digest_of(machine_id());
  const Process own = Process::current();
  const std::vector<std::string> entries = rendezvous.all_gather(
      concat(ipc_socket_.address().name, ' ', ipc_socket_.address().secret, ' ', own_label, ' ',
             own_machine, ' ', settings.asks_for_reproducible, ' ', own.pid, ' ', own.host));

  std::vector<int> local_peers;
  for (int rank = 0; rank < members_.ranks; ++rank) {
    IpcAddress& address = addresses_.emplace_back();
    Process& process = processes_.emplace_back();
    uint64_t label = 0;
    uint64_t machine = 0;
    bool asks_for_reproducible = false;
    std::istringstream(entries[rank]) >> address.name >> address.secret >> label >> machine >>
        asks_for_reproducible >> process.pid >> process.host;
    settings_.is_reproducible |= asks_for_reproducible;
    const bool is_here = rank == members_.rank || IpcSocket::is_within_reach(address);
    // It has probably died while it waited for the others, and so will miss the next round.
    if (!is_here && machine == own_machine) rendezvous.hurry(std::chrono::seconds(5));
    if (is_here) ++ranks_on_machine_;
    if (is_here && label == own_label) local_peers.push_back(rank);
  }
  if (std::ssize(local_peers) < members_.ranks || hosts_for(Topic::kHostLinks).count() > 1) {
    join_network(rendezvous, store, local_peers.front());
  }
}

void Bootstrap::join_network(Rendezvous& rendezvous, Store& store, int host_leader) {
  const bool is_one_machine = ranks_on_machine_ == members_.ranks;
  try {
    require(settings_.transports.has_network(),
            "the ranks are on several hosts, but MYCOLL_TRANSPORTS has neither ib nor tcp");
    allow_many_sockets();
    std::vector<Interface> all = list_interfaces();
    const std::vector<Interface> chosen = choose_interfaces(
        all, settings_.network.interfaces,
        is_one_machine ? std::nullopt : own_address_towards(store.host()), is_one_machine);
    network_ =
        std::make_shared<Network>(Credentials{rendezvous.secret(), members_.rank, members_.ranks},
                                  chosen, std::move(all), settings_.log);
    rdma_ =
        settings_.transports.ib ? find_rdma_ports(settings_) : RdmaPorts{{}, "it is turned off"};
  } catch (const Error& error) {
    rendezvous.fail(error.what());
  }

  std::vector<int> host_leaders;
  std::vector<std::string> listings;
  for (const std::string& entry : rendezvous.all_gather(
           concat(host_leader, ' ', rdma_.fastest_count(), ' ', network_->listing()))) {
    std::istringstream(entry) >> host_leaders.emplace_back() >> port_counts_.emplace_back() >>
        listings.emplace_back();
  }
  hosts_ = Hosts(host_leaders);
  stripes_ = stripes_for(hosts_, port_counts_, settings_.tuning);
  network_->set_directory(std::move(listings));
  if (members_.rank == 0)
    settings_.log.info(members_.ranks, " ranks on ", hosts_.count(), " hosts");
}

void Bootstrap::send(int peer, Topic topic, const IpcMessage& message, const std::vector<int>& fds,
                     const WaitPolicy& wait_policy) {
  const Clock::time_point deadline = deadline_after(wait_policy.timeout);
  while (true) {
    const IpcSocket::Delivery delivery = ipc_socket_.send(addresses_[peer], topic, message, fds);
    if (delivery == IpcSocket::Delivery::kDelivered) return;
    wait_policy.on_wait(peer);
    if (delivery == IpcSocket::Delivery::kClosed) throw_gone(peer, wait_policy);
    if (Clock::now() > deadline) throw_late({peer}, wait_policy);
  }
}

IpcMessage Bootstrap::receive(Topic topic, const std::vector<int>& awaited,
                              const WaitPolicy& wait_policy) {
  constexpr std::chrono::milliseconds kCheckInterval(50);
  const Clock::time_point deadline = deadline_after(wait_policy.timeout);
  auto gone = awaited.end();
  while (true) {
    if (auto message = ipc_socket_.receive(topic, kCheckInterval)) return std::move(*message);
    wait_policy.on_wait(awaited.front());
    // Acted on one round late: the peer may have written just before it left.
    if (gone != awaited.end()) throw_gone(*gone, wait_policy);
    gone = std::ranges::find_if_not(awaited, [&](int peer) { return is_alive(peer); });
    if (Clock::now() > deadline) throw_late(awaited, wait_policy);
  }
}

void Bootstrap::throw_gone(int peer, const WaitPolicy& wait_policy) const {
  wait_policy.give_up(ErrorKind::kPeerGone, peer);
  throw Fault(concat(members_.name(peer), " exited while ", members_.name(members_.rank),
                     " was connecting to it. It was pid ", processes_[peer].pid, " on ",
                     processes_[peer].host));
}

void Bootstrap::throw_late(const std::vector<int>& peers, const WaitPolicy& wait_policy) const {
  wait_policy.give_up(ErrorKind::kTimeout, peers.front());
  throw Fault(concat(members_.name(members_.rank), " reached the timeout of ",
                     in_seconds(wait_policy.timeout), " s waiting for ", members_.names(peers),
                     " to connect"));
}

}  // namespace mycoll
