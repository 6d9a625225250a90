#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/layout/proxy_control.h"
#include "engine/cuda/proxy/proxy_thread.h"
#include "net/remote/connection_set.h"
#include "watch/health.h"

namespace mycoll {

// Carries messages between a group's kernels and remote peers. A kernel treats such a peer like any
// other: it writes an outbox and polls an inbox, whose headers and credits lie in pinned host
// memory. The proxy turns those into network frames and back. It makes no CUDA call, since one
// could wait for a kernel that waits for the proxy. Thread-safe.
class Proxy final : public ProxyThread::Client {
 public:
  Proxy(const GroupInfo& group, Network& network, TrafficMeter& meter, Health& health);

  // Opens the connection for one stripe of a link, and starts to carry that stripe's
  // lanes. `staging` must stay valid until close(). `on_device` is the device address of
  // `staging.host`.
  void add(const ConnectionId& id, const Staging& staging, std::byte* on_device);

  // Forwards what is ready in both directions. A failure aborts the group instead of throwing.
  bool poll(bool may_sleep) override;

  // Whether all that the kernels have written so far has left this host, or the group has failed.
  bool has_dispatched_all();
  // The name of the transport to `peer`. Empty until some link to it is connected.
  std::string_view transport_to(int peer);
  // Advances the orderly closing of the connections, without blocking. To be called until it
  // returns true: then the peers have taken what we sent, and have shut down too.
  bool shut_down();
  // Drops all connections at once. The proxy does not touch any Staging after this.
  void close();

 private:
  // How many arrivals and credits of one lane have been passed on to the kernel.
  struct Lane {
    uint32_t number;
    uint64_t arrived = 0;
    uint64_t credited = 0;
  };

  struct Stripe {
    int peer;
    Connection& connection;
    std::byte* on_device;
    std::vector<Lane> lanes;
    bool has_published_slots = false;
    bool is_slow = true;  // What the kernels were last told.
  };

  // Does the work of poll(). The caller holds `mutex_`.
  bool step(bool may_sleep);
  bool serve(Stripe& stripe);
  // Tells the kernels where the stripe's slots are, which depends on the negotiated transport.
  static void publish_slots(Stripe& stripe);
  // Tells the kernels whether the network is slow enough for coding to pay.
  static void publish_speed(Stripe& stripe);
  bool forward_incoming(const Connection& connection, Lane& lane) const;
  bool forward_outgoing(Connection& connection, uint32_t lane) const;

  const GroupInfo& group_;
  Health& health_;
  uint32_t flag_mask_;
  std::mutex mutex_;
  std::unique_ptr<ConnectionSet> connections_;  // Null once closed.
  std::vector<Stripe> stripes_;                 // In the order of their connections.
};

}  // namespace mycoll
