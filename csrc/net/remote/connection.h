#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "net/control/network.h"
#include "net/group_info.h"
#include "net/remote/negotiation.h"
#include "os/epoll.h"

namespace mycoll {

// One connection to a remote rank, from the first call to its end, and the flow control of the
// lanes that it carries. No call blocks.
class Connection {
 public:
  // `staging` must outlive the route.
  Connection(const GroupInfo& group, Network& network, const ConnectionId& id,
             const Staging& staging, const Epoll& epoll);

  // Returns whether anything happened. Throws a Fault if no transport works. The loss of the
  // connection is only reported to the network, since the peer may simply be done.
  bool poll();
  // Tells the peer of consumed messages that no message of ours has yet mentioned.
  void return_credit();
  // Hangs up once all is dispatched, and returns whether the peer has hung up too.
  bool shut_down();

  [[nodiscard]] bool is_connecting() const { return transport_name_.empty() && !has_ended_; }
  // Both are valid once it has settled, also after its end.
  [[nodiscard]] std::string_view transport() const { return transport_name_; }
  [[nodiscard]] bool uses_device_memory() const { return uses_device_memory_; }
  [[nodiscard]] bool needs_socket() const {
    return !has_ended_ && (!transport_ || transport_->uses_socket());
  }

  [[nodiscard]] const Staging& staging() const { return staging_; }
  [[nodiscard]] const FlowControl::Lane& operator[](uint32_t lane) const { return flow_[lane]; }

  [[nodiscard]] bool can_send(uint32_t lane) const {
    return !transport_name_.empty() && flow_[lane].sent < flow_[lane].credited + kSlotDepth;
  }
  // As for NetTransport::post, a null `source` stands for the lane's next slot in the outbox.
  void send(uint32_t lane, const Signature& signature, uint32_t bytes, const std::byte* source);
  [[nodiscard]] bool has_dispatched(uint32_t lane) const {
    return !transport_ || transport_->has_dispatched(flow_[lane].last_ticket);
  }
  void consume(uint32_t lane);

 private:
  void record_arrivals();
  bool establish();
  void adopt_transport(Negotiation& negotiation);
  void post(uint32_t lane, const Signature& signature, uint32_t bytes, const std::byte* source);
  void end();

  const GroupInfo& group_;
  Network& network_;
  ConnectionId id_;
  const Staging& staging_;
  const Epoll& epoll_;
  FlowControl flow_;
  std::atomic<uint64_t>& last_heard_;
  Socket socket_;
  std::optional<Negotiation> negotiation_;
  std::unique_ptr<NetTransport> transport_;
  std::string_view transport_name_;
  bool uses_device_memory_ = false;
  uint64_t last_ticket_ = 0;
  bool owes_credit_ = false;
  bool has_shut_down_ = false;
  bool has_ended_ = false;
};

}  // namespace mycoll
