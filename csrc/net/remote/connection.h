#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "net/control/network.h"
#include "net/group_info.h"
#include "net/remote/negotiation.h"
#include "net/remote/poll_schedule.h"
#include "net/remote/preferred_port.h"
#include "net/traffic_meter.h"
#include "os/epoll.h"

namespace mycoll {

// One stripe to a remote rank. It gets a socket from the Network, negotiates a transport, and then
// does the flow control of the lanes that it carries. No function blocks, and one thread at a time
// may use it.
//
// A message is kept until the peer has consumed it. So if the link breaks, the connection
// starts over with its next generation, learns what has arrived, and sends the rest again. Its
// users only see a delay.
class Connection {
 public:
  // Connecting starts with the first poll(). All arguments but `id` must outlive the
  // connection, and `epoll` must be refreshed for poll() to see that the socket is readable. It
  // adds itself to `schedule`, and keeps itself busy there while it has traffic.
  Connection(const GroupInfo& group, Network& network, TrafficMeter& meter, const ConnectionId& id,
             const Staging& staging, const Epoll& epoll, PollSchedule& schedule);

  // Advances the set-up or moves frames, and returns whether anything happened. Throws a Fault if
  // no transport works. A connection that cannot go on is only recorded with the Network, since the
  // peer may simply have finished.
  bool poll();
  // Sends a credit-only frame on each lane whose consumed messages no frame has reported yet. If it
  // `may_hold` them, it waits until the peer needs the credit: for small calls, those frames would
  // cost as much as the messages, and a message of ours can often carry it instead.
  void return_credit(bool may_hold);
  // Ends our side of the stream once all frames are dispatched, and returns whether the connection
  // has ended. Call it and poll() until it returns true.
  bool shut_down();

  [[nodiscard]] bool is_connecting() const { return !transport_ && !has_ended_; }
  // The transport's name. Empty until negotiation is over, and kept after the connection ends.
  [[nodiscard]] std::string_view transport() const { return transport_name_; }
  // Whether the slots are those of Staging::device. Valid once transport() is not empty.
  [[nodiscard]] bool uses_device_memory() const { return uses_device_memory_; }
  // Whether a NIC may be using the slots' pages, now or after a negotiation that is under way.
  [[nodiscard]] bool may_pin_slots() const { return !transport_ || !transport_->uses_socket(); }
  // Whether progress depends on the socket: during set-up, and if data travels by TCP.
  [[nodiscard]] bool needs_socket() const {
    return !has_ended_ && (!transport_ || transport_->uses_socket());
  }

  // Whether the network is slow enough for coding to pay.
  [[nodiscard]] bool is_slow() const { return meter_.is_slow(); }

  [[nodiscard]] const Staging& staging() const { return staging_; }
  // The message counters of `lane`.
  [[nodiscard]] const FlowControl::Lane& operator[](uint32_t lane) const { return flow_[lane]; }

  // Whether negotiation is over and the peer has a free slot on `lane`.
  [[nodiscard]] bool can_send(uint32_t lane) const {
    return !transport_name_.empty() && flow_[lane].sent < flow_[lane].credited + kSlotDepth;
  }
  // Sends a message; can_send() must be true. The payload is in the lane's next slot of the outbox
  // if `source` is null. If not, it is a loan of host memory, which must stay as it is until
  // reclaim() returns true or copy_to_outbox() has copied it all; but see replace_by_result().
  void send(uint32_t lane, const Signature& signature, const PayloadSize& size,
            const std::byte* source);
  // As Link::reclaim(). A loan ends when its message is credited or has been copied to the
  // outbox. Small ones are copied at once, and large ones recalled: see advance_recalls().
  bool reclaim(uint32_t lane, std::span<const std::byte> memory);
  // As Link::replace_by_result().
  void replace_by_result(uint32_t lane, std::span<const std::byte> memory);
  [[nodiscard]] bool has_loans(uint32_t lane) const;
  // Copies up to `limit` further bytes of a lent payload to its slot. Returns false if there are
  // none, or the slot cannot take them yet.
  bool copy_to_outbox(uint32_t lane, uint64_t message, uint32_t limit = UINT32_MAX);
  // Does a little towards ending a recalled loan, and returns false if there is none. To be called
  // when the thread has nothing else to do: a busy thread then gets the credit instead of
  // copying, and an idle one never waits a round trip for it.
  bool advance_recalls();
  // Whether the lane's messages have all left this host. Also true if the connection has ended.
  [[nodiscard]] bool has_dispatched(uint32_t lane) const {
    if (!transport_) return has_ended_ || flow_[lane].credited == flow_[lane].sent;
    return transport_->has_dispatched(flow_[lane].last_ticket);
  }
  // Frees the slot of the lane's oldest incoming message. The peer learns of it with our next
  // message on that lane, or from return_credit(), which does not hold it back if it `is_urgent`.
  void consume(uint32_t lane, bool is_urgent);

 private:
  // A message whose delivery is being timed.
  struct InFlight {
    uint64_t ticket;
    uint32_t bytes;
    Clock::time_point sent_at;
  };

  // Starts over if a new socket has come, and asks for one to go back to our preferred RDMA port.
  void start_over_if_due();
  bool poll_transport();
  void record_arrivals();
  void time_deliveries();
  bool establish();
  // Starts over after a pause, because no ports work and TCP is no option.
  void wait_for_rdma(const Negotiation& negotiation);
  void adopt_transport(Negotiation& negotiation);
  void send_again(std::string_view peers_arrivals);
  std::optional<Socket> take_path(int path);
  [[nodiscard]] bool can_post() const { return transport_ && !farewell_ticket_; }
  // Posts a message that was given to send().
  void post_message(uint32_t lane, uint64_t message);
  void post_credit();
  void handle_break(const LinkError& error);
  // Drops the socket and the transport, to get new ones.
  void start_over(uint32_t generation);
  void end();

  const GroupInfo& group_;
  Network& network_;
  TrafficMeter& meter_;
  ConnectionId id_;
  const Staging& staging_;
  const Epoll& epoll_;
  PollSchedule& schedule_;
  size_t index_ = schedule_.add();
  FlowControl flow_;
  std::atomic<uint64_t>& last_heard_;
  Socket socket_;
  std::optional<Negotiation> negotiation_;
  std::unique_ptr<NetTransport> transport_;  // Null while connecting, and after end().
  std::string_view transport_name_;
  bool uses_device_memory_ = false;
  std::optional<uint64_t> farewell_ticket_;  // Once that is posted, no other frame is.
  std::deque<InFlight> in_flight_;
  std::vector<Frame> credit_frames_;  // Scratch space.
  Clock::time_point last_timed_;
  uint64_t delivery_progress_ = 0;
  std::optional<Clock::time_point> receiving_since_;  // Of a frame that has not arrived whole.
  PreferredPort preferred_port_;
  std::optional<Clock::time_point> next_negotiation_;  // Set while wait_for_rdma() pauses.
  uint64_t replacements_seen_ = 0;                     // See Network::replacements().
  bool may_have_recalls_ = false;
  bool owes_credit_ = false;
  bool owes_urgent_credit_ = false;
  bool has_shut_down_ = false;
  bool has_ended_ = false;
};

}  // namespace mycoll
