#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/health.h"
#include "net/connector.h"
#include "net/link.h"
#include "net/routes.h"
#include "sched/scheduler.h"

namespace mycoll {

// A group's links for CPU tensors. Those through shared memory are made at once, because an isend
// could not wait for its peer to take part, and any thread may use them. Those over the network
// are made on demand and in the background, and are for the thread that drives the group.
class CpuLinks {
 public:
  // The collectives' lanes come after these.
  static constexpr uint32_t kMessageLane = 0;
  static constexpr uint32_t kBarrierLane = 1;
  static constexpr uint32_t kFirstCollectiveLane = 2;

  CpuLinks(Neighbours& neighbours, Health& health, std::shared_ptr<Transport> transport);

  [[nodiscard]] const Hosts& hosts() const { return hosts_; }
  [[nodiscard]] bool crosses_network() const { return routes_.has_value(); }
  [[nodiscard]] const Policy& policy() const { return policy_; }
  [[nodiscard]] uint32_t collective_lanes() const { return collective_lanes_; }

  std::unique_ptr<Link> make_link(int peer, uint32_t lane);
  // The ranks, ourselves included, from which a message could come without a new connection.
  [[nodiscard]] const std::vector<int>& contacts() const { return contacts_; }
  // Empty until connected.
  [[nodiscard]] std::string_view transport_to(int peer) const;

  // The rest does nothing in a group that does not cross the network.

  // Whether a connection is being made, which needs polls although no call may be waiting. Any
  // thread may ask.
  [[nodiscard]] bool is_connecting() const;
  // Both are as for Routes.
  bool poll(bool is_rare = false);
  void return_credit();
  void finish(Clock::time_point deadline);

 private:
  struct Remote {
    explicit Remote(const LinkLayout& layout);

    Mapping memory;
    Staging staging;
    std::vector<Route*> stripes;
  };

  Remote& remote(int peer);

  Neighbours& neighbours_;
  Health& health_;
  const Hosts& hosts_;
  Policy policy_;
  uint32_t collective_lanes_;
  LinkLayout layout_;
  Connector connector_;
  std::vector<int> contacts_;
  std::map<int, Remote> remotes_;
  std::optional<Routes> routes_;
  std::atomic<bool> is_settling_ = false;
};

}  // namespace mycoll
