#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "net/bootstrap/bootstrap.h"
#include "net/remote/negotiation.h"
#include "os/epoll.h"

namespace mycoll {

// One connection to a remote rank, from the first call to its end, and the flow control of the
// lanes that it carries. No call blocks.
class Route {
 public:
  // `staging` must outlive the route.
  Route(Neighbours& neighbours, const Purpose& purpose, const Staging& staging, const Epoll& epoll);

  // Returns whether anything happened. Throws a Fault if no transport works. The loss of the
  // connection is only reported to the network, since the peer may simply be done.
  bool poll();
  // Tells the peer of consumed messages that no message of ours has yet mentioned.
  void return_credit();
  // Hangs up once all is dispatched, and returns whether the peer has hung up too.
  bool hang_up();

  [[nodiscard]] bool is_settling() const { return transport_.empty() && !has_ended_; }
  // Both are valid once it has settled, also after its end.
  [[nodiscard]] std::string_view transport() const { return transport_; }
  [[nodiscard]] bool uses_device_memory() const { return uses_device_memory_; }
  [[nodiscard]] bool needs_socket() const {
    return !has_ended_ && (!wire_ || wire_->uses_socket());
  }

  [[nodiscard]] const Staging& staging() const { return staging_; }
  [[nodiscard]] const Ledger::Lane& operator[](uint32_t lane) const { return ledger_[lane]; }

  [[nodiscard]] bool can_send(uint32_t lane) const {
    return !transport_.empty() && ledger_[lane].sent < ledger_[lane].credited + kSlotDepth;
  }
  // As for Wire::post, a null `source` stands for the lane's next slot in the outbox.
  void send(uint32_t lane, const Signature& signature, uint32_t bytes, const std::byte* source);
  [[nodiscard]] bool has_dispatched(uint32_t lane) const {
    return !wire_ || wire_->has_dispatched(ledger_[lane].last_ticket);
  }
  void consume(uint32_t lane);

 private:
  void note_arrivals();
  bool settle();
  void adopt_wire(Negotiation& negotiation);
  void post(uint32_t lane, const Signature& signature, uint32_t bytes, const std::byte* source);
  void end();

  Neighbours& neighbours_;
  Purpose purpose_;
  const Staging& staging_;
  const Epoll& epoll_;
  Ledger ledger_;
  std::atomic<uint64_t>& last_heard_;
  Socket socket_;
  std::optional<Negotiation> negotiation_;
  std::unique_ptr<Wire> wire_;
  std::string_view transport_;
  bool uses_device_memory_ = false;
  uint64_t last_ticket_ = 0;
  bool owes_credit_ = false;
  bool has_hung_up_ = false;
  bool has_ended_ = false;
};

}  // namespace mycoll
