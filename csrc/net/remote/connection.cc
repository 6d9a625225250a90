#include "net/remote/connection.h"

#include <utility>

namespace mycoll {

Route::Route(Neighbours& neighbours, const Purpose& purpose, const Staging& staging,
             const Epoll& epoll)
    : neighbours_(neighbours),
      purpose_(purpose),
      staging_(staging),
      epoll_(epoll),
      ledger_(staging.layout),
      last_heard_(neighbours.network()->last_heard_from(purpose.peer)) {}

bool Route::poll() {
  if (has_ended_) return false;
  try {
    const bool moved = wire_ ? wire_->poll(epoll_.has_news(socket_)) : settle();
    note_arrivals();
    return moved;
  } catch (const Fault&) {
    end();
    throw;
  } catch (const Error& error) {
    note_arrivals();
    neighbours_.network()->note_loss(purpose_.peer, error.what());
    end();
    return true;
  }
}

void Route::note_arrivals() {
  if (const uint64_t identity = ledger_.take_last_identity()) {
    last_heard_.store(identity, std::memory_order_relaxed);
  }
}

void Route::return_credit() {
  if (!std::exchange(owes_credit_, false)) return;
  for (uint32_t lane = 0; lane < staging_.layout.lanes; ++lane) {
    if (ledger_[lane].announced < ledger_[lane].consumed) post(lane, {}, 0, nullptr);
  }
}

// Closing a socket with unread data in it would reset the connection, and lose what we have sent.
bool Route::hang_up() {
  if (!wire_) end();
  if (wire_ && !has_hung_up_ && wire_->has_dispatched(last_ticket_)) {
    socket_.stop_sending();
    has_hung_up_ = true;
  }
  return has_ended_;
}

void Route::send(uint32_t lane, const Signature& signature, uint32_t bytes,
                 const std::byte* source) {
  post(lane, signature, bytes, source);
  ++ledger_[lane].sent;
  ledger_[lane].last_ticket = last_ticket_;
}

void Route::consume(uint32_t lane) {
  ++ledger_[lane].consumed;
  owes_credit_ = true;
}

bool Route::settle() {
  if (!negotiation_) {
    std::optional<Socket> socket = neighbours_.network()->take(purpose_);
    if (!socket) return false;
    const int rank = neighbours_.roster().rank;
    const RdmaPorts& rdma = neighbours_.rdma();
    // GPUs have been given different ports already.
    const int place = staging_.device.ports.empty() ? neighbours_.hosts().place_of(rank) : 0;
    const int turn = place * neighbours_.stripes() + purpose_.stripe;
    negotiation_.emplace(std::move(*socket), WireEnds{socket_, staging_, ledger_, purpose_.stripe},
                         Negotiation::Terms{rdma.in_order(staging_.device.ports, turn),
                                            rdma.why_none, rank < purpose_.peer},
                         neighbours_.settings());
  }
  const bool moved = negotiation_->advance();
  if (negotiation_->is_over()) {
    adopt_wire(*negotiation_);
    negotiation_.reset();
  }
  return moved;
}

void Route::adopt_wire(Negotiation& negotiation) {
  const Settings& settings = neighbours_.settings();
  const std::string us = neighbours_.roster().name(neighbours_.roster().rank);
  const std::string them = neighbours_.roster().name(purpose_.peer);
  socket_ = negotiation.take_socket();
  epoll_.watch(socket_, Epoll::kWhileReadable);
  wire_ = negotiation.take_wire();
  std::string passed_over;
  if (!wire_) {
    const std::string refusal = "ib: " + negotiation.refusals();
    if (!settings.transports.tcp) {
      throw Fault(concat("no transport links ", us, " and ", them, " (", refusal,
                         "; tcp: not in MYCOLL_TRANSPORTS)"));
    }
    if (negotiation.has_tried_rdma())
      settings.log.warn(refusal, us, " falls back to TCP for ", them);
    passed_over = concat(" (", refusal, ')');
    wire_ = make_tcp_wire({socket_, staging_, ledger_});
  }
  transport_ = wire_->name();
  uses_device_memory_ = wire_->uses_device_memory();
  settings.log.info(us, " reaches ", them, " for ",
                    purpose_.topic == Topic::kHostLinks ? "CPU" : "CUDA", " tensors by ",
                    wire_->description(), passed_over);
}

// What is sent to a peer that is gone is dropped, like what is left in the inbox of one.
void Route::post(uint32_t lane, const Signature& signature, uint32_t bytes,
                 const std::byte* source) {
  if (!wire_ || has_hung_up_) return;
  Ledger::Lane& counts = ledger_[lane];
  counts.announced = counts.consumed;
  last_ticket_ = wire_->post({signature, counts.consumed, lane, bytes},
                             staging_.layout.slot(lane, counts.sent), source);
}

void Route::end() {
  wire_.reset();
  negotiation_.reset();
  socket_ = {};
  has_ended_ = true;
}

}  // namespace mycoll
