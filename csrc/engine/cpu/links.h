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

// A group's links for CPU tensors. Those through shared memory are made at once, because an isend
// could not wait for its peer to take part, and any thread may use them. Those over the network
// are made on demand and in the background, and are for whoever serves their stripe.
//
// Unless a function says otherwise, it is for the thread that drives the group.
class CpuLinks {
 public:
  // The collectives' lanes come after these.
  static constexpr uint32_t kMessageLane = 0;
  static constexpr uint32_t kBarrierLane = 1;
  static constexpr uint32_t kFirstCollectiveLane = 2;

  CpuLinks(GroupContext& context, std::shared_ptr<LocalTransport> transport);

  [[nodiscard]] const Hosts& hosts() const { return hosts_; }
  [[nodiscard]] bool crosses_network() const { return !stripes_.empty(); }
  // Any thread may use it.
  [[nodiscard]] Scheduler& scheduler() { return scheduler_; }
  [[nodiscard]] uint32_t collective_lanes() const { return collective_lanes_; }

  // How many threads this rank can keep busy.
  [[nodiscard]] int cores() const { return cores_; }
  // Messages and barriers use the first.
  [[nodiscard]] int stripe_of(uint32_t lane) const {
    return lane < kFirstCollectiveLane
               ? 0
               : static_cast<int>((lane - kFirstCollectiveLane) % stripes_.size());
  }

  std::unique_ptr<Link> make_link(int peer, uint32_t lane);
  // The ranks, ourselves included, from which a message could come without a new connection.
  [[nodiscard]] const std::vector<int>& contacts() const { return contacts_; }
  // Empty until connected.
  [[nodiscard]] std::string_view transport_to(int peer) const;

  // Runs `work` on a stripe's links, between taking their news and answering it. Returns whether
  // either moved anything. Other threads may serve any stripe but the first, and make no links.
  template <class Work>
  bool serve(int stripe, const Work& work) {
    if (stripes_.empty()) return work();
    Stripe& served = stripes_[stripe];
    std::unique_lock lock(served.mutex, std::defer_lock);
    if (stripe != 0) lock.lock();
    bool moved = served.connections.poll(false);
    moved |= work();
    served.connections.return_credit();
    return moved;
  }

  // Whether a connection is being made, although no call may be waiting. Any thread may ask.
  [[nodiscard]] bool is_connecting() const;
  // Answers callers and polls all stripes. Returns whether anything happened.
  bool poll_connections();
  // As ConnectionSet::shut_down.
  bool shut_down();

 private:
  struct Remote {
    explicit Remote(const LinkLayout& layout);

    Mapping memory;
    Staging staging;
    std::vector<Connection*> stripes;
  };

  struct Stripe {
    Stripe(const GroupInfo& group, Network& network)
        : connections(group, network, Topic::kCpuLinks) {}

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
  std::vector<int> contacts_;
  std::map<int, Remote> remotes_;
  std::deque<Stripe> stripes_;
  std::atomic<bool> is_negotiating_ = false;
};

}  // namespace mycoll
