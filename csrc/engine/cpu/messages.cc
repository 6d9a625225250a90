#include "engine/cpu/messages.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace mycoll {

CpuMessages::CpuMessages(Health& health, CpuLinks& links)
    : lane_(health, links, CpuLinks::kMessageLane),
      planner_(health.members().rank, links.scheduler()) {}

void CpuMessages::post(RequestPtr&& request, std::vector<RequestPtr>& finished) {
  Call& call = request->call;
  const Signature summary = summary_of(call, call.tag, Sequence::kCpu);
  request->ticket = lane_.health.begin_cpu_call(summary, call.bytes());
  request->number = ++posted_;
  const auto peer = static_cast<int>(call.root);
  // Making the link adds the peer to CpuLinks::known_peers(), the ranks that advance() polls.
  if (peer != kAnyRank) std::ignore = lane_[peer];
  if (call.collective == Collective::kSend) {
    CpuRun run(prepare(*request));
    if (request->is_awaited) mark_awaited(*request);
    peers_[peer].sends.push_back({std::move(request), std::move(run)});
    ++pending_;
    return;
  }

  const Signature signature{identity_of(call, call.tag, Sequence::kCpu), summary.bytes};
  if (const auto message = unexpected_.take(peer, call.tag)) {
    deliver(*message, call, signature);
    finished.push_back(std::move(request));
    return;
  }
  const AwaitedCall awaited{.summary = summary, .timeout = &request->timeout};
  receives_.add({std::move(request), signature, awaited, {}});
  ++pending_;
}

void CpuMessages::mark_awaited(const Request& request) {
  if (request.call.collective == Collective::kRecv) return receives_.mark_awaited(request);
  uint64_t& last = peers_[static_cast<int>(request.call.root)].last_awaited_send;
  last = std::max(last, request.number);
}

bool CpuMessages::advance(std::vector<RequestPtr>& finished) {
  if (pending_ == 0 && !discards_unmatched_) return false;
  const size_t finished_before = finished.size();
  bool moved = false;
  for (const int rank : lane_.links.known_peers()) {
    moved |= advance_sends(peers_[rank], finished);
    moved |= advance_arrival(rank, finished);
  }
  pending_ -= finished.size() - finished_before;
  if (!moved) receives_.watch(lane_.health);
  return moved;
}

void CpuMessages::drop_all(std::vector<RequestPtr>& finished) {
  for (const auto& [rank, peer] : peers_) {
    for (const Transfer& send : peer.sends) finished.push_back(send.request);
    const std::optional<Arrival>& arrival = peer.arrival;
    if (arrival && arrival->request) finished.push_back(arrival->request);
  }
  peers_.clear();
  receives_.take_all(finished);
  unexpected_.clear();
  pending_ = 0;
}

Job CpuMessages::prepare(Request& request) {
  Job job = planner_.prepare(request.call, request.call.tag);
  job.awaited.timeout = &request.timeout;
  return job;
}

bool CpuMessages::advance_sends(Peer& peer, std::vector<RequestPtr>& finished) {
  if (peer.sends.empty()) return false;
  Transfer& send = peer.sends.front();
  send.run.set_awaited(send.request->number <= peer.last_awaited_send);
  if (!send.run.advance(lane_)) return false;
  if (send.run.is_done()) {
    finished.push_back(std::move(send.request));
    peer.sends.pop_front();
  }
  return true;
}

bool CpuMessages::advance_arrival(int sender, std::vector<RequestPtr>& finished) {
  Peer& peer = peers_[sender];
  if (!peer.arrival) {
    const bool is_wanted = discards_unmatched_ || receives_.listens_to(sender);
    if (!is_wanted || !lane_[sender].has_arrived()) return false;
    if (peer.slices_to_discard == 0) begin_arrival(sender, peer);
  }
  if (!peer.arrival) {
    lane_[sender].consume();
    --peer.slices_to_discard;
    return true;
  }
  if (!peer.arrival->run.advance(lane_)) return false;
  if (peer.arrival->run.is_done()) {
    end_arrival(*peer.arrival, finished);
    peer.arrival.reset();
  }
  return true;
}

void CpuMessages::begin_arrival(int sender, Peer& peer) {
  const GroupRanks& members = lane_.health.members();
  const Signature signature = lane_[sender].incoming_signature();
  const std::optional<CallIdentity> identity = CallIdentity::unpack(signature.identity);
  if (!identity) throw Error(concat("a message from ", members.name(sender), " is malformed"));
  const auto tag = static_cast<int>(identity->number);
  if (std::optional<PostedReceives::Receive> receive = receives_.take(sender, tag)) {
    receive->watch.moved(lane_.health);
    receive->request->call.root = sender;
    CpuRun run(prepare(*receive->request));
    peer.arrival = {std::move(receive->request), {}, std::move(run)};
    return;
  }

  Call call;
  call.collective = Collective::kRecv;
  call.dtype = identity->dtype;
  call.outputs = {{nullptr, signature.bytes}};
  call.root = sender;
  if (discards_unmatched_) {
    peer.slices_to_discard = planner_.prepare(call, tag).slices;
    return;
  }
  if (signature.bytes > kUnexpectedLimit - unexpected_bytes_) {
    lane_.health.fail(concat(members.name(sender), " sent ", describe(signature),
                             " ahead of the one that ", members.name(members.rank),
                             " waits for, and at most ", kUnexpectedLimit >> 20,
                             " MiB can be set aside; post its receive first"));
  }
  unexpected_bytes_ += signature.bytes;
  UnexpectedMessages::Message message{sender, tag, signature,
                                      std::vector<std::byte>(signature.bytes)};
  call.outputs[0].data = message.data.data();
  peer.arrival = {nullptr, std::move(message), CpuRun(planner_.prepare(call, tag))};
}

// The receive for an unexpected message may have been posted while that was arriving.
void CpuMessages::end_arrival(Arrival& arrival, std::vector<RequestPtr>& finished) {
  UnexpectedMessages::Message& message = arrival.unexpected;
  if (!arrival.request) {
    std::optional<PostedReceives::Receive> receive = receives_.take(message.sender, message.tag);
    if (!receive) return unexpected_.add(std::move(message));
    receive->watch.moved(lane_.health);
    arrival.request = std::move(receive->request);  // Where drop_all() finds it, if this throws.
    deliver(message, arrival.request->call, receive->signature);
  }
  finished.push_back(std::move(arrival.request));
}

void CpuMessages::deliver(const UnexpectedMessages::Message& message, Call& receive,
                          const Signature& expected) {
  if (message.signature != expected) {
    lane_.health.fail({ErrorKind::kMismatch, message.sender, expected, message.signature});
  }
  std::ranges::copy(message.data, receive.outputs[0].data);
  receive.root = message.sender;
  unexpected_bytes_ -= message.data.size();
}

}  // namespace mycoll
