#include "net/remote/connection.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace mycoll {
namespace {

// Asking TCP what it has delivered takes a system call.
constexpr Duration kTimingInterval = std::chrono::microseconds(20);
// A message that takes longer than this is on a slow link.
constexpr Duration kSlowMessage = std::chrono::milliseconds(100);

// Copying a payload of up to this size takes less time than a frame to credit it.
constexpr uint32_t kCheapCopyBytes = 64 << 10;
// What is copied of a recalled payload between two looks for its credit.
constexpr uint32_t kIdleCopyBytes = 32 << 10;

constexpr std::chrono::seconds kTcpProbeInterval(1);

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
    start_over_if_due();
    const bool moved = transport_ ? poll_transport() : establish();
    if (moved || !transport_ || !in_flight_.empty()) schedule_.mark_busy(index_);
    return moved;
  } catch (const Fault&) {
    end();
    throw;
  } catch (const LinkError& error) {
    record_arrivals();
    handle_break(error);
  } catch (const Error& error) {
    record_arrivals();
    network_.record_lost_connection(id_.peer, error.what());
    end();
  }
  return true;
}

void Connection::start_over_if_due() {
  if (const uint64_t count = network_.replacements();
      std::exchange(replacements_seen_, count) != count) {
    if (const std::optional<uint32_t> later = network_.later_generation_of(id_)) start_over(*later);
  }
  // The present transport goes on until the new socket is there.
  if (transport_ && preferred_port_.is_worth_a_try(group_.settings.log))
    network_.request({id_.peer, id_.topic, id_.stripe, 0, id_.generation + 1});
}

bool Connection::poll_transport() {
  const uint64_t frames = flow_.frames_recorded();
  const bool moved = transport_->poll(epoll_.is_ready(socket_));
  if (flow_.frames_recorded() != frames) {
    record_arrivals();
    receiving_since_.reset();
  } else if (moved && transport_->uses_socket()) {  // RDMA shows no part of a frame.
    const Clock::time_point now = Clock::now();
    if (!receiving_since_) receiving_since_ = now;
    if (now > *receiving_since_ + kSlowMessage) network_.record_slow_progress(now);
  }
  if (!in_flight_.empty()) time_deliveries();
  return moved;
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
  const auto [ticket, progress] = transport_->check_delivery();
  if (std::exchange(delivery_progress_, progress) != progress &&
      now > in_flight_.front().sent_at + kSlowMessage)
    network_.record_slow_progress(now);
  uint64_t delivered = 0;
  for (; !in_flight_.empty() && in_flight_.front().ticket <= ticket; in_flight_.pop_front()) {
    delivered += in_flight_.front().bytes;
  }
  meter_.observe(delivered, in_flight_.empty() ? now : in_flight_.front().sent_at, now);
}

void Connection::return_credit(bool may_hold) {
  if (owes_credit_ && (!may_hold || owes_urgent_credit_ || flow_.is_credit_urgent())) post_credit();
}

// Only half-closes the socket, and leaves it to poll() to see the peer's end. Closing a socket with
// unread data in it would reset the connection, and lose what we have sent.
bool Connection::shut_down() {
  if (!transport_ && flow_.is_settled()) end();
  if (!transport_ || has_shut_down_) return has_ended_;
  if (!farewell_ticket_)
    farewell_ticket_ = transport_->post({{}, 0, 0, Frame::kFarewell, 0}, 0, nullptr);
  if (transport_->has_dispatched(*farewell_ticket_)) {
    socket_.stop_sending();
    has_shut_down_ = true;
  }
  return false;
}

void Connection::send(uint32_t lane, const Signature& signature, const PayloadSize& size,
                      const std::byte* source) {
  meter_.count_sent(size);  // First, so that the count includes whatever the peer has received.
  FlowControl::Lane& counts = flow_[lane];
  counts.outgoing[counts.sent % kSlotDepth] = {
      {signature, 0, size.on_wire(), static_cast<uint16_t>(lane), size.coded != 0}, source};
  post_message(lane, counts.sent++);
  schedule_.mark_busy(index_);
}

bool Connection::reclaim(uint32_t lane, std::span<const std::byte> memory) {
  FlowControl::Lane& counts = flow_[lane];
  bool is_free = true;
  for (uint64_t message = counts.credited; message < counts.sent; ++message) {
    FlowControl::Outgoing& loan = counts.outgoing[message % kSlotDepth];
    if (!(memory.empty() ? loan.is_loan() : loan.borrows_from(memory))) continue;
    if (loan.frame.bytes <= kCheapCopyBytes && copy_to_outbox(lane, message)) continue;
    loan.is_recalled = may_have_recalls_ = true;
    schedule_.mark_busy(index_);
    is_free = false;
  }
  return is_free;
}

void Connection::replace_by_result(uint32_t lane, std::span<const std::byte> memory) {
  FlowControl::Lane& counts = flow_[lane];
  for (uint64_t message = counts.credited; message < counts.sent; ++message) {
    FlowControl::Outgoing& loan = counts.outgoing[message % kSlotDepth];
    if (loan.source != memory.data()) continue;
    loan.frame.is_result = 1;
    loan.copied = 0;
  }
}

bool Connection::has_loans(uint32_t lane) const {
  const FlowControl::Lane& counts = flow_[lane];
  for (uint64_t message = counts.credited; message < counts.sent; ++message) {
    if (counts.outgoing[message % kSlotDepth].is_loan()) return true;
  }
  return false;
}

bool Connection::copy_to_outbox(uint32_t lane, uint64_t message, uint32_t limit) {
  FlowControl::Outgoing& loan = flow_[lane].outgoing[message % kSlotDepth];
  // A transport may be sending from the slot what a result has replaced.
  if (!loan.is_loan() || (loan.frame.is_result != 0 && !has_dispatched(lane))) return false;
  std::byte* slot = staging_.host + staging_.layout.end() + staging_.layout.slot(lane, message);
  const uint32_t bytes = std::min(limit, loan.frame.bytes - loan.copied);
  std::copy_n(loan.source + loan.copied, bytes, slot + loan.copied);
  loan.copied += bytes;
  if (loan.copied == loan.frame.bytes) loan.source = nullptr;
  return true;
}

bool Connection::advance_recalls() {
  if (!may_have_recalls_) return false;
  for (uint32_t lane = 0; lane < staging_.layout.lanes; ++lane) {
    const FlowControl::Lane& counts = flow_[lane];
    for (uint64_t message = counts.credited; message < counts.sent; ++message) {
      if (counts.outgoing[message % kSlotDepth].is_recalled &&
          copy_to_outbox(lane, message, kIdleCopyBytes)) {
        return true;
      }
    }
  }
  may_have_recalls_ = false;
  return false;
}

// The sender of a large message may be waiting for its credit, to end its loan.
void Connection::consume(uint32_t lane, bool is_urgent) {
  FlowControl::Lane& counts = flow_[lane];
  const bool is_large = counts.frames[counts.consumed++ % kSlotDepth].bytes > kCheapCopyBytes;
  owes_urgent_credit_ |= is_urgent || is_large;
  owes_credit_ = true;
  schedule_.mark_busy(index_);
}

bool Connection::establish() {
  if (!negotiation_) {
    std::optional<Socket> socket = network_.take(id_);
    if (!socket) {
      if (id_.generation > 0 &&
          (network_.ending_of(id_.peer) || !network_.loss_of(id_.peer).empty()))
        end();
      return has_ended_;
    }
    socket->probe_every(kTcpProbeInterval);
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
    SlotMemory slots = SlotMemory::kEither;
    if (!transport_name_.empty()) {
      slots = uses_device_memory_ ? SlotMemory::kDevice : SlotMemory::kHost;
      // Slots in GPU memory are only within the reach of RDMA.
      options.insists_on_rdma = uses_device_memory_ || !group_.settings.transports.tcp;
    }
    const TransportContext context{socket_, staging_, flow_, id_.stripe, slots};
    negotiation_.emplace(std::move(*socket), context, std::move(options), group_.settings);
  }
  Negotiation& negotiation = *negotiation_;
  const bool moved = !negotiation.is_over() && negotiation.advance();
  if (!negotiation.is_over()) return moved;
  if (!negotiation.has_transport() && negotiation.needs_rdma()) {
    wait_for_rdma(negotiation);
  } else {
    adopt_transport(negotiation);
    send_again(negotiation.peers_arrivals());
    negotiation_.reset();
  }
  return moved;
}

void Connection::wait_for_rdma(const Negotiation& negotiation) {
  constexpr std::chrono::milliseconds kPause(500);
  if (!next_negotiation_) {
    next_negotiation_ = deadline_after(kPause);
    const std::vector<RdmaPort>& ports = group_.rdma.usable;
    const auto is_dead = [](const RdmaPort& port) { return !why_unusable(port).empty(); };
    const bool is_our_fault = !ports.empty() && std::ranges::all_of(ports, is_dead);
    network_.record_rdma_outage(
        id_, {negotiation.refusals(), is_our_fault ? why_unusable(ports.front()) : ""});
  }
  if (Clock::now() > *next_negotiation_) start_over(id_.generation + 1);
}

void Connection::adopt_transport(Negotiation& negotiation) {
  const Settings& settings = group_.settings;
  const std::string us = group_.members.name(group_.members.rank);
  const std::string them = group_.members.name(id_.peer);
  socket_ = negotiation.take_socket();
  epoll_.watch(socket_, Epoll::kWhileReadable);
  if (negotiation.has_found_rails_apart()) network_.record_rails_apart();
  transport_ = negotiation.take_transport();
  preferred_port_.note_use_of(transport_ ? &negotiation.port() : nullptr);
  network_.end_rdma_outage(id_);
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
  if (!transport_->uses_socket()) socket_.probe_every(Socket::kRareProbes);
  transport_name_ = transport_->name();
  uses_device_memory_ = transport_->uses_device_memory();
  settings.log.info(us, " reaches ", them, " for ", id_.topic == Topic::kCpuLinks ? "CPU" : "CUDA",
                    " tensors by ", transport_->description(), passed_over);
}

void Connection::send_again(std::string_view peers_arrivals) {
  for (uint32_t lane = 0; lane < staging_.layout.lanes; ++lane) {
    FlowControl::Lane& counts = flow_[lane];
    const uint64_t first = flow_.first_missing(lane, peers_arrivals);
    if (first < counts.sent && group_.settings.tuning.keeps_payloads == 0)
      throw Error("messages were lost, and keeps_payloads is zero");
    counts.last_ticket = 0;
    counts.announced = 0;  // Credit may have been lost too.
    for (uint64_t message = first; message < counts.sent; ++message) post_message(lane, message);
  }
  post_credit();
}

std::optional<Socket> Connection::take_path(int path) {
  ConnectionId id = id_;
  id.path = path;
  std::optional<Socket> socket = network_.take(id);
  if (socket) {
    socket->probe_every(kTcpProbeInterval);
    group_.settings.log.info(group_.members.name(group_.members.rank), " also reaches ",
                             group_.members.name(id_.peer), " by tcp to ", socket->peer_text());
  }
  return socket;
}

// A frame also returns the lane's credit. A message for a peer that is gone is never posted, as one
// is never read that a local peer leaves in its inbox.
void Connection::post_message(uint32_t lane, uint64_t message) {
  if (!can_post()) return;
  FlowControl::Lane& counts = flow_[lane];
  FlowControl::Outgoing& outgoing = counts.outgoing[message % kSlotDepth];
  Frame& frame = outgoing.frame;
  flow_.stamp(frame);
  counts.last_ticket =
      transport_->post(frame, staging_.layout.slot(lane, message), outgoing.source);
  // A NIC can send only from the slot.
  if (!transport_->uses_socket() || group_.settings.tuning.keeps_payloads == 0)
    outgoing.source = nullptr;
  if (frame.bytes >= kLeastTimedBytes)
    in_flight_.push_back({counts.last_ticket, frame.bytes, Clock::now()});
}

void Connection::post_credit() {
  owes_credit_ = owes_urgent_credit_ = false;
  if (!can_post()) return;
  credit_frames_.clear();
  for (uint32_t lane = 0; lane < staging_.layout.lanes; ++lane) {
    if (flow_[lane].announced < flow_[lane].consumed)
      flow_.stamp(credit_frames_.emplace_back(Frame{{}, 0, 0, static_cast<uint16_t>(lane), 0}));
  }
  transport_->post_credits(credit_frames_);
}

void Connection::handle_break(const LinkError& error) {
  if (flow_.has_peer_finished() || (has_shut_down_ && is_clean_end(error))) {
    network_.record_lost_connection(id_.peer, error.what());
    return end();
  }
  network_.record_break(id_.peer, negotiation_ ? negotiation_->socket() : socket_, error.what());
  start_over(id_.generation + 1);
}

void Connection::start_over(uint32_t generation) {
  if (socket_.is_open()) socket_.reset_on_close(true);  // A clean end would confirm a farewell.
  end();
  has_ended_ = has_shut_down_ = false;
  farewell_ticket_.reset();
  in_flight_.clear();
  id_.generation = generation;
  schedule_.mark_busy(index_);
}

void Connection::end() {
  transport_.reset();
  negotiation_.reset();
  next_negotiation_.reset();
  socket_ = {};
  has_ended_ = true;
}

}  // namespace mycoll
