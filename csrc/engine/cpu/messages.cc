#include "engine/cpu/messages.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace mycoll {
namespace {

bool accepts_sender(const Call& receive, int sender) {
  return receive.root == sender || receive.root == kAnyRank;
}

}  // namespace

CpuMessages::CpuMessages(Health& health, CpuLinks& links)
    : lane_(health, links, CpuLinks::kMessageLane),
      planner_(health.members().rank, links.scheduler()) {}

void CpuMessages::post(RequestPtr&& request) {
  const Call& call = request->call;
  const Signature summary = summary_of(call, call.tag, Sequence::kCpu);
  request->ticket = lane_.health.begin_cpu_call(summary, call.bytes());
  ++pending_;
  const auto peer = static_cast<int>(call.root);
  // Making the link adds the peer to CpuLinks::known_peers(), the ranks that advance() polls.
  if (peer != kAnyRank) std::ignore = lane_[peer];
  if (call.collective == Collective::kSend) {
    CpuRun run(planner_.prepare(call, call.tag));
    peers_[peer].sends.push_back({std::move(request), std::move(run)});
  } else {
    const Signature signature{identity_of(call, call.tag, Sequence::kCpu), summary.bytes};
    receives_.push_back({std::move(request), signature, {summary}, {}});
  }
}

bool CpuMessages::advance(std::vector<RequestPtr>& finished) {
  if (pending_ == 0) return false;
  const size_t finished_before = finished.size();
  bool moved = false;
  for (const int rank : lane_.links.known_peers()) {
    // Done before each link is read, so that no newer message overtakes an unexpected one.
    deliver_unexpected(finished);
    moved |= advance_sends(peers_[rank], finished);
    moved |= advance_arrival(rank, finished);
  }
  pending_ -= finished.size() - finished_before;
  moved |= finished.size() > finished_before;
  if (!moved) watch_receives();
  return moved;
}

void CpuMessages::drop_all(std::vector<RequestPtr>& finished) {
  for (const auto& [rank, peer] : peers_) {
    for (const Transfer& send : peer.sends) finished.push_back(send.request);
    const std::optional<Arrival>& arrival = peer.arrival;
    if (arrival && arrival->request) finished.push_back(arrival->request);
  }
  peers_.clear();
  for (const Receive& receive : receives_) finished.push_back(receive.request);
  receives_.clear();
  unexpected_.clear();
  pending_ = 0;
}

bool CpuMessages::advance_sends(Peer& peer, std::vector<RequestPtr>& finished) {
  if (peer.sends.empty() || !peer.sends.front().run.advance(lane_)) return false;
  if (peer.sends.front().run.is_done()) {
    finished.push_back(std::move(peer.sends.front().request));
    peer.sends.pop_front();
  }
  return true;
}

bool CpuMessages::advance_arrival(int sender, std::vector<RequestPtr>& finished) {
  std::optional<Arrival>& arrival = peers_[sender].arrival;
  if (!arrival) {
    const bool is_wanted = std::ranges::any_of(receives_, [&](const Receive& receive) {
      return accepts_sender(receive.request->call, sender);
    });
    if (!is_wanted || !lane_[sender].has_arrived()) return false;
    arrival = begin_arrival(sender);
  }
  if (!arrival->run.advance(lane_)) return false;
  if (arrival->run.is_done()) {
    if (arrival->request) {
      finished.push_back(std::move(arrival->request));
    } else {
      unexpected_.push_back(std::move(arrival->unexpected));
    }
    arrival.reset();
  }
  return true;
}

CpuMessages::Arrival CpuMessages::begin_arrival(int sender) {
  const Signature signature = lane_[sender].incoming_signature();
  const auto receive = first_receive_for(sender, signature);
  if (receive != receives_.end()) {
    receive->watch.moved(lane_.health);
    RequestPtr request = std::move(receive->request);
    receives_.erase(receive);
    request->call.root = sender;
    CpuRun run(planner_.prepare(request->call, request->call.tag));
    return {std::move(request), {}, std::move(run)};
  }

  const std::optional<CallIdentity> message = CallIdentity::unpack(signature.identity);
  if (!message || signature.bytes > kUnexpectedLimit - unexpected_bytes_) {
    const GroupRanks& members = lane_.health.members();
    lane_.health.fail(concat(members.name(sender), " sent ", describe(signature),
                             " ahead of the one that ", members.name(members.rank),
                             " waits for, and at most ", kUnexpectedLimit >> 20,
                             " MiB can be set aside; post its receive first"));
  }
  unexpected_bytes_ += signature.bytes;
  UnexpectedMessage unexpected{sender, signature, std::vector<std::byte>(signature.bytes)};
  Call call;
  call.collective = Collective::kRecv;
  call.dtype = message->dtype;
  call.outputs = {{unexpected.data.data(), signature.bytes}};
  call.root = sender;
  return {nullptr, std::move(unexpected), CpuRun(planner_.prepare(call, message->number))};
}

std::list<CpuMessages::Receive>::iterator CpuMessages::first_receive_for(
    int sender, const Signature& signature) {
  const std::optional<CallIdentity> message = CallIdentity::unpack(signature.identity);
  return std::ranges::find_if(receives_, [&](const Receive& receive) {
    const Call& call = receive.request->call;
    return message && accepts_sender(call, sender) && call.tag == static_cast<int>(message->number);
  });
}

void CpuMessages::deliver_unexpected(std::vector<RequestPtr>& finished) {
  for (auto message = unexpected_.begin(); message != unexpected_.end();) {
    const auto receive = first_receive_for(message->sender, message->signature);
    if (receive == receives_.end()) {
      ++message;
      continue;
    }
    if (receive->signature != message->signature) {
      lane_.health.fail(
          {ErrorKind::kMismatch, message->sender, receive->signature, message->signature});
    }
    receive->watch.moved(lane_.health);
    Call& call = receive->request->call;
    std::ranges::copy(message->data, call.outputs[0].data);
    call.root = message->sender;
    unexpected_bytes_ -= message->data.size();
    finished.push_back(std::move(receive->request));
    receives_.erase(receive);
    message = unexpected_.erase(message);
  }
}

void CpuMessages::watch_receives() {
  for (Receive& receive : receives_) {
    receive.watch.stalled(lane_.health, static_cast<int>(receive.request->call.root),
                          receive.awaited, receive.request->waiters > 0);
  }
}

}  // namespace mycoll
