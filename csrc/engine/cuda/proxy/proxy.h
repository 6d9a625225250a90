#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "base/layout/proxy_control.h"
#include "engine/cuda/proxy/proxy_thread.h"
#include "net/remote/connection_set.h"
#include "watch/health.h"

namespace mycoll {

// Stands in for remote peers towards a group's kernels. A kernel treats such a peer like any other:
// it writes an outbox and polls an inbox, whose headers and credits lie in pinned host memory. The
// relay turns those into frames and back. It makes no CUDA call, since one could wait for a kernel
// that waits for the relay. Thread-safe.
class Proxy final : public ProxyThread::Client {
 public:
  Proxy(const GroupInfo& group, Network& network, Health& health);

  // Starts to carry the lanes of one of a peer's stripes. `staging` must stay valid until close().
  // Kernels find its host memory at `on_device`.
  void add(int peer, int stripe, const Staging& staging, std::byte* on_device);

  bool poll(bool is_rare) override;

  // Whether all that the kernels have written so far is on its way.
  bool has_dispatched_all();
  // Empty until connected.
  std::string_view transport_to(int peer);
  // As ConnectionSet::shut_down.
  bool shut_down();
  void close();

 private:
  // How far the kernel has been told.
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
    uint64_t last_moved = 0;  // In polls.
  };

  bool step(bool is_rare);
  bool serve(Stripe& stripe);
  static void publish_slots(Stripe& stripe);
  bool forward_incoming(const Connection& connection, Lane& lane) const;
  bool forward_outgoing(Connection& connection, uint32_t lane) const;

  const GroupInfo& group_;
  Health& health_;
  uint32_t flag_mask_;
  std::mutex mutex_;
  std::unique_ptr<ConnectionSet> connections_;  // Null once closed.
  std::list<Stripe> stripes_;
  uint64_t polls_ = 0;
};

}  // namespace mycoll
