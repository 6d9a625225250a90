#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/group_context.h"
#include "net/link.h"
#include "net/local/connector.h"
#include "net/remote/connection_set.h"
#include "sched/scheduler.h"

namespace mycoll {

// A group's links for CPU tensors. Shared-memory links are connected in the constructor, because an
// isend could not wait for its peer to take part, and any thread may use them. Network links are
// connected on demand and in the background. They are divided into stripes, each with its own
// connection to every remote peer in use, and may be used only within serve() for their stripe.
//
// Unless its comment says otherwise, a function is only for the thread that drives the group's
// calls.
class CpuLinks {
 public:
  // Lane numbers: one lane for sends and receives, one for out-of-band collectives, and then
  // collective_lanes() for the ordinary collectives.
  static constexpr uint32_t kMessageLane = 0;
  static constexpr uint32_t kOutOfBandLane = 1;
  static constexpr uint32_t kFirstCollectiveLane = 2;

  CpuLinks(GroupContext& context, std::shared_ptr<LocalTransport> transport);

  [[nodiscard]] const Hosts& hosts() const { return hosts_; }
  [[nodiscard]] bool crosses_network() const { return !stripes_.empty(); }
  // The scheduler for the group's CPU calls. Any thread may use it.
  [[nodiscard]] Scheduler& scheduler() { return scheduler_; }
  [[nodiscard]] uint32_t collective_lanes() const { return collective_lanes_; }

  // How many threads this rank can keep busy.
  [[nodiscard]] int cores() const { return cores_; }
  // The stripe that carries a lane; stripe 0 for kMessageLane and kOutOfBandLane. Only for a group
  // that crosses_network().
  [[nodiscard]] int stripe_of(uint32_t lane) const {
    return lane < kFirstCollectiveLane
               ? 0
               : static_cast<int>((lane - kFirstCollectiveLane) % stripes_.size());
  }

  // Makes one lane's link to `peer`. For a remote peer, this starts connecting if necessary.
  std::unique_ptr<Link> make_link(int peer, uint32_t lane);
  // The ranks, ourselves included, from which a message could come without a new connection.
  [[nodiscard]] const std::vector<int>& known_peers() const { return known_peers_; }
  // The name of the transport to `peer`. Empty until connected.
  [[nodiscard]] std::string_view transport_to(int peer) const;

  // Polls a stripe's connections, runs `work` on its links, and then returns credit for the
  // messages that were consumed. Returns whether anything progressed. Helper threads may serve any
  // stripe but 0, and must not make links.
  template <class Work>
  bool serve(int stripe, const Work& work) {
    if (stripes_.empty()) return work();
    Stripe& served = stripes_[stripe];
    std::unique_lock lock(served.mutex, std::defer_lock);
    if (stripe != 0) lock.lock();
    bool moved = served.connections.poll(false);
    moved |= work();
    served.connections.return_credit(true);
    return moved;
  }
  // See Connection::advance_recalls(). For a thread that may serve the stripe, and that has found
  // nothing to do in any of its stripes.
  bool advance_recalls(int stripe);

  // Whether a connection is being made, although no call may be waiting. Any thread may ask.
  [[nodiscard]] bool is_connecting() const;
  // Accepts the connections that peers have opened, and polls all stripes that no other thread is
  // serving. Also returns their credit that has been held back. Returns whether anything
  // progressed.
  bool poll_connections();
  // Closes the network connections in good order. To be called until it returns true: then the
  // peers have taken all that we sent, and closed their ends too.
  bool shut_down();

 private:
  // The staging memory for one peer on another host, and the connection to it in each stripe.
  struct Remote {
    explicit Remote(const LinkLayout& layout);

    Mapping memory;
    Staging staging;
    std::vector<Connection*> stripes;
  };

  struct Stripe {
    Stripe(const GroupInfo& group, Network& network, TrafficMeter& meter)
        : connections(group, network, meter) {}

    std::mutex mutex;
    ConnectionSet connections;
  };

  Remote& remote(int peer);

  const GroupInfo& group_;
  Network* network_;  // Null if the group does not use one.
  const SharedPerRank<Doorbell>& doorbells_;
  const Hosts& hosts_;
  Scheduler scheduler_;
  int cores_;
  uint32_t collective_lanes_;
  LinkLayout layout_;
  Connector connector_;
  std::vector<int> known_peers_;
  std::map<int, Remote> remotes_;
  std::deque<Stripe> stripes_;
  std::atomic<bool> is_negotiating_ = false;
};

}  // namespace mycoll
