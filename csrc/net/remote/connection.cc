#include "net/remote/connection.h"

#include <functional>
#include <utility>

namespace mycoll {
namespace {

// Asking TCP what it has delivered takes a system call.
constexpr Duration kTimingInterval = std::chrono::microseconds(20);

}  // namespace

Connection::Connection(const GroupInfo& group, Network& network, TrafficMeter& meter,
                       const ConnectionId& id, const Staging& staging, const Epoll& epoll,
                       PollSchedule& schedule)
    : group_(group),
      network_(network),
      meter_(meter),
      id_(id),
      staging_(staging),
      epoll_(epoll),
      schedule_(schedule),
      flow_(staging.layout),
      last_heard_(network.last_heard_from(id.peer)) {}

bool Connection::poll() {
  if (has_ended_) return false;
  try {
    const bool moved = transport_ ? transport_->poll(epoll_.is_ready(socket_)) : establish();
    record_arrivals();
    if (transport_ && !in_flight_.empty()) time_deliveries();
    if (moved || !transport_ || !in_flight_.empty()) schedule_.mark_busy(index_);
    return moved;
  } catch (const Fault&) {
    end();
    throw;
  } catch (const OwnPortError& error) {
    end();
    throw Error(concat("lost its connection to ", group_.members.name(id_.peer), ", because ",
                       error.what()));
  } catch (const Error& error) {
    record_arrivals();
    network_.record_lost_connection(id_.peer, error.what());
    end();
    return true;
  }
}

void Connection::record_arrivals() {
  if (const uint64_t identity = flow_.take_last_identity()) {
    last_heard_.store(identity, std::memory_order_relaxed);
  }
}

void Connection::time_deliveries() {
  const Clock::time_point now = Clock::now();
  if (now - last_timed_ < kTimingInterval) return;
  last_timed_ = now;
  const uint64_t ticket = transport_->last_delivered();
  uint64_t delivered = 0;
  for (; !in_flight_.empty() && in_flight_.front().ticket <= ticket; in_flight_.pop_front()) {
    delivered += in_flight_.front().bytes;
  }
  meter_.observe(delivered, in_flight_.empty() ? now : in_flight_.front().sent_at, now);
}

void Connection::return_credit() {
  if (!std::exchange(owes_credit_, false)) return;
  for (uint32_t lane = 0; lane < staging_.layout.lanes; ++lane) {
    if (flow_[lane].announced < flow_[lane].consumed) post(lane, {}, {}, nullptr);
  }
}

// Only half-closes the socket, and leaves it to poll() to see the peer's end. Closing a socket with
// unread data in it would reset the connection, and lose what we have sent.
bool Connection::shut_down() {
  if (!transport_) end();
  if (transport_ && !has_shut_down_ && transport_->has_dispatched(last_ticket_)) {
    socket_.stop_sending();
    has_shut_down_ = true;
  }
  return has_ended_;
}

void Connection::send(uint32_t lane, const Signature& signature, const PayloadSize& size,
                      const std::byte* source) {
  meter_.count_sent(size);  // First, so that the count includes whatever the peer has received.
  post(lane, signature, size, source);
  schedule_.mark_busy(index_);
  ++flow_[lane].sent;
  flow_[lane].last_ticket = last_ticket_;
  if (transport_ && size.on_wire() >= kLeastTimedBytes) {
    in_flight_.push_back({last_ticket_, size.on_wire(), Clock::now()});
  }
}

void Connection::consume(uint32_t lane) {
  ++flow_[lane].consumed;
  owes_credit_ = true;
  schedule_.mark_busy(index_);
}

bool Connection::establish() {
  if (!negotiation_) {
    std::optional<Socket> socket = network_.take(id_);
    if (!socket) return false;
    const int rank = group_.members.rank;
    const RdmaPorts& rdma = group_.rdma;
    // Spread a host's ranks over its ports by local rank. A GPU's list of ports already starts with
    // the one assigned to that GPU, so it needs no such offset.
    const int local_rank = staging_.device.ports.empty() ? group_.local_rank() : 0;
    const int turn = local_rank * group_.stripes + id_.stripe;
    Negotiation::Options options{
        rdma.in_order(staging_.device.ports, turn), rdma.why_none, rank < id_.peer,
        group_.settings.network.keeps_to_rails || network_.are_rails_apart()};
    if (network_.is_forwarded(id_)) options = {{}, "no cable joins the two hosts", rank < id_.peer};
    negotiation_.emplace(std::move(*socket), TransportContext{socket_, staging_, flow_, id_.stripe},
                         std::move(options), group_.settings);
  }
  const bool moved = negotiation_->advance();
  if (negotiation_->is_over()) {
    adopt_transport(*negotiation_);
    negotiation_.reset();
  }
  return moved;
}

void Connection::adopt_transport(Negotiation& negotiation) {
  const Settings& settings = group_.settings;
  const std::string us = group_.members.name(group_.members.rank);
  const std::string them = group_.members.name(id_.peer);
  socket_ = negotiation.take_socket();
  epoll_.watch(socket_, Epoll::kWhileReadable);
  if (negotiation.has_found_rails_apart()) network_.record_rails_apart();
  transport_ = negotiation.take_transport();
  std::string passed_over;
  if (!transport_) {
    const std::string refusal = "ib: " + negotiation.refusals();
    if (!settings.transports.tcp) {
      throw Fault(concat("no transport links ", us, " and ", them, " (", refusal,
                         "; tcp: not in MYCOLL_TRANSPORTS)"));
    }
    if (negotiation.has_tried_rdma())
      settings.log.warn(refusal, us, " falls back to TCP for ", them);
    passed_over = concat(" (", refusal, ')');
    transport_ = make_tcp_transport({socket_, staging_, flow_},
                                    {network_.directory().further_paths(id_.peer, socket_),
                                     std::bind_front(&Connection::take_path, this)});
  } else if (negotiation.has_tried_rdma()) {
    settings.log.warn(negotiation.refusals(), us, " reaches ", them, " by ",
                      transport_->description(), ", since its first choice of ports failed");
  }
  transport_name_ = transport_->name();
  uses_device_memory_ = transport_->uses_device_memory();
  settings.log.info(us, " reaches ", them, " for ", id_.topic == Topic::kCpuLinks ? "CPU" : "CUDA",
                    " tensors by ", transport_->description(), passed_over);
}

std::optional<Socket> Connection::take_path(int path) {
  std::optional<Socket> socket = network_.take({id_.peer, id_.topic, id_.stripe, path});
  if (socket) {
    group_.settings.log.info(group_.members.name(group_.members.rank), " also reaches ",
                             group_.members.name(id_.peer), " by tcp to ", socket->peer_text());
  }
  return socket;
}

// Posts a frame, which also returns the lane's credit. A frame for a peer that is gone is dropped
// silently, as a message is that a local peer leaves unread in its inbox.
void Connection::post(uint32_t lane, const Signature& signature, const PayloadSize& size,
                      const std::byte* source) {
  if (!transport_ || has_shut_down_) return;
  FlowControl::Lane& counts = flow_[lane];
  counts.announced = counts.consumed;
  const Frame frame{signature, counts.consumed, size.on_wire(), static_cast<uint16_t>(lane),
                    size.coded != 0};
  last_ticket_ = transport_->post(frame, staging_.layout.slot(lane, counts.sent), source);
}

void Connection::end() {
  transport_.reset();
  negotiation_.reset();
  socket_ = {};
  has_ended_ = true;
}

}  // namespace mycoll
