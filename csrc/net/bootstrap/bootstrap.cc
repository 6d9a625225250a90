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
std::string likely_place() {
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

Neighbours::Neighbours(Store& store, Roster roster, const Settings& settings, Duration timeout)
    : roster_(std::move(roster)),
      settings_(settings),
      mailbox_(roster_.rank, roster_.ranks),
      hosts_(Hosts::one(roster_.ranks)),
      apart_(Hosts::one_each(settings.transports.is_local(false) ? 0 : roster_.ranks)) {
  Rendezvous meeting(store, roster_, settings.summary(), timeout);
  const uint64_t own_label = digest_of(settings.network.host_id);
  const uint64_t own_place = digest_of(likely_place());
  const Process own = Process::current();
  const std::vector<std::string> entries = meeting.all_gather(
      concat(mailbox_.address().name, ' ', mailbox_.address().secret, ' ', own_label, ' ',
             own_place, ' ', settings.asks_for_reproducible, ' ', own.pid, ' ', own.host));

  std::vector<int> mates;
  for (int rank = 0; rank < roster_.ranks; ++rank) {
    MailboxAddress& address = addresses_.emplace_back();
    Process& process = processes_.emplace_back();
    uint64_t label = 0;
    uint64_t place = 0;
    bool asks_for_reproducible = false;
    std::istringstream(entries[rank]) >> address.name >> address.secret >> label >> place >>
        asks_for_reproducible >> process.pid >> process.host;
    settings_.is_reproducible |= asks_for_reproducible;
    const bool is_here = rank == roster_.rank || Mailbox::is_within_reach(address);
    // It has probably died while it waited for the others, and so will miss the next round.
    if (!is_here && place == own_place) meeting.hurry(std::chrono::seconds(5));
    if (is_here) ++ranks_on_machine_;
    if (is_here && label == own_label) mates.push_back(rank);
  }
  if (std::ssize(mates) < roster_.ranks || hosts_for(Topic::kHostLinks).count() > 1) {
    join_network(meeting, store, mates.front());
  }
}

void Neighbours::join_network(Rendezvous& meeting, Store& store, int first_mate) {
  const bool is_one_machine = ranks_on_machine_ == roster_.ranks;
  try {
    require(settings_.transports.has_network(),
            "the ranks are on several hosts, but MYCOLL_TRANSPORTS has neither ib nor tcp");
    allow_many_sockets();
    std::vector<Interface> all = list_interfaces();
    const std::vector<Interface> chosen = choose_interfaces(
        all, settings_.network.interfaces,
        is_one_machine ? std::nullopt : own_address_towards(store.host()), is_one_machine);
    network_ = std::make_shared<Network>(Credentials{meeting.secret(), roster_.rank, roster_.ranks},
                                         chosen, std::move(all), settings_.log);
    rdma_ =
        settings_.transports.ib ? find_rdma_ports(settings_) : RdmaPorts{{}, "it is turned off"};
  } catch (const Error& error) {
    meeting.fail(error.what());
  }

  std::vector<int> first_mates;
  std::vector<std::string> listings;
  for (const std::string& entry : meeting.all_gather(
           concat(first_mate, ' ', rdma_.fastest_count(), ' ', network_->listing()))) {
    std::istringstream(entry) >> first_mates.emplace_back() >> port_counts_.emplace_back() >>
        listings.emplace_back();
  }
  hosts_ = Hosts(first_mates);
  stripes_ = stripes_for(hosts_, port_counts_, settings_.tuning);
  network_->set_directory(std::move(listings));
  if (roster_.rank == 0) settings_.log.info(roster_.ranks, " ranks on ", hosts_.count(), " hosts");
}

void Neighbours::send(int peer, Topic topic, const Letter& letter, const std::vector<int>& fds,
                      const Patience& patience) {
  const Clock::time_point deadline = deadline_after(patience.timeout);
  while (true) {
    const Mailbox::Delivery delivery = mailbox_.send(addresses_[peer], topic, letter, fds);
    if (delivery == Mailbox::Delivery::kDelivered) return;
    patience.note_wait(peer);
    if (delivery == Mailbox::Delivery::kClosed) throw_gone(peer, patience);
    if (Clock::now() > deadline) throw_late({peer}, patience);
  }
}

Letter Neighbours::receive(Topic topic, const std::vector<int>& awaited, const Patience& patience) {
  constexpr std::chrono::milliseconds kCheckInterval(50);
  const Clock::time_point deadline = deadline_after(patience.timeout);
  auto gone = awaited.end();
  while (true) {
    if (auto letter = mailbox_.receive(topic, kCheckInterval)) return std::move(*letter);
    patience.note_wait(awaited.front());
    // Acted on one round late: the peer may have written just before it left.
    if (gone != awaited.end()) throw_gone(*gone, patience);
    gone = std::ranges::find_if_not(awaited, [&](int peer) { return is_alive(peer); });
    if (Clock::now() > deadline) throw_late(awaited, patience);
  }
}

void Neighbours::throw_gone(int peer, const Patience& patience) const {
  patience.give_up(Trouble::kPeerGone, peer);
  throw Fault(concat(roster_.name(peer), " exited while ", roster_.name(roster_.rank),
                     " was connecting to it. It was pid ", processes_[peer].pid, " on ",
                     processes_[peer].host));
}

void Neighbours::throw_late(const std::vector<int>& peers, const Patience& patience) const {
  patience.give_up(Trouble::kTimeout, peers.front());
  throw Fault(concat(roster_.name(roster_.rank), " reached the timeout of ",
                     in_seconds(patience.timeout), " s waiting for ", roster_.names(peers),
                     " to connect"));
}

}  // namespace mycoll
