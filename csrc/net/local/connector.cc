#include "net/local/connector.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace mycoll {
namespace {

uint64_t probe_from(int rank) { return 0x6d79636f6c6c0000ULL + static_cast<uint64_t>(rank); }

// Runs `action` unless `problem` is already set, and stores the text of an Error that it throws.
template <class Action>
void attempt(std::string& problem, const Action& action) {
  if (!problem.empty()) return;
  try {
    action();
  } catch (const Error& error) {
    problem = error.what();
  }
}

// A message that says `problem`, or if that is empty, reports success with `text_if_none`.
IpcMessage report(const std::string& problem, const std::string& text_if_none = "") {
  return {0, problem.empty(), problem.empty() ? text_if_none : problem, {}};
}

}  // namespace

Connector::Connector(const GroupRanks& members, LocalPeers& peers, Topic topic,
                     std::vector<std::shared_ptr<LocalTransport>> transports, std::string label,
                     InboxBytes inbox_bytes)
    : members_(members),
      peers_(peers),
      topic_(topic),
      transports_(std::move(transports)),
      label_(std::move(label)),
      inbox_bytes_(std::move(inbox_bytes)),
      pairs_(members.ranks) {}

void Connector::connect(const std::vector<int>& peers, const WaitPolicy& wait_policy) {
  for (const int peer : peers) {
    const Pair& pair = pairs_[peer];
    if (pair.connection.is_ready() || pair.expecting != Expecting::kNothing) continue;
    if (peer == members_.rank) {
      connect_to_self();
    } else {
      send_offer(peer, wait_policy);
    }
  }
  // An offer that nobody has answered is waited for only by the thread that needs the link. A peer
  // that has answered is in this function too, and must not be left waiting for us.
  const auto awaited = [&] {
    std::vector<int> unfinished;
    for (int peer = 0; peer < std::ssize(pairs_); ++peer) {
      const Expecting expecting = pairs_[peer].expecting;
      if (expecting == Expecting::kNothing) continue;
      const bool has_answered = expecting != Expecting::kOffer || pairs_[peer].attempt > 0;
      if (has_answered || std::ranges::count(peers, peer) != 0) unfinished.push_back(peer);
    }
    return unfinished;
  };
  while (const auto message = peers_.receive(topic_, awaited, wait_policy)) {
    handle(*message, wait_policy);
  }
}

size_t Connector::device_bytes() const {
  size_t bytes = 0;
  for (const auto& transport : transports_) bytes += transport->device_bytes();
  return bytes;
}

void Connector::suspend() {
  for (const Pair& pair : pairs_) {
    if (!pair.connection.is_ready()) continue;
    pair.connection.inbox->suspend();
    pair.connection.outbox->suspend();
  }
}

void Connector::resume(const WaitPolicy& wait_policy) {
  std::vector<int> awaited;
  for (int peer = 0; peer < std::ssize(pairs_); ++peer) {
    if (!pairs_[peer].connection.is_ready()) continue;
    const Fd handle = pairs_[peer].connection.inbox->resume_as_owner();
    if (!handle.is_open() || peer == members_.rank) continue;
    peers_.send(peer, topic_, {}, {handle.number()}, wait_policy);
    awaited.push_back(peer);
  }
  while (const auto message = peers_.receive(topic_, [&] { return awaited; }, wait_policy)) {
    if (std::erase(awaited, message->sender) == 0 || message->fds.size() != 1) {
      throw Error("a peer's resumed inbox did not arrive");
    }
    pairs_[message->sender].connection.outbox->resume_as_writer(message->fds[0]);
  }
}

void Connector::connect_to_self() {
  const int self = members_.rank;
  Pair& pair = pairs_[self];
  while (true) {
    LocalTransport& transport = *transports_[pair.attempt];
    attempt(pair.problem,
            [&] { pair.connection.inbox = transport.create(inbox_bytes_(label_), self).inbox; });
    if (pair.problem.empty()) break;
    pass_over(self);
  }
  pair.connection.outbox = pair.connection.inbox;
  pair.connection.transport = transports_[pair.attempt]->name();
}

void Connector::send_offer(int peer, const WaitPolicy& wait_policy) {
  Pair& pair = pairs_[peer];
  LocalTransport::Offer offer;
  attempt(pair.problem,
          [&] { offer = transports_[pair.attempt]->create(inbox_bytes_(label_), peer); });
  pair.connection.inbox = std::move(offer.inbox);
  pair.expecting = Expecting::kOffer;
  std::vector<int> fds;
  if (offer.handle.is_open()) fds.push_back(offer.handle.number());
  peers_.send(peer, topic_, report(pair.problem, label_), fds, wait_policy);
}

void Connector::handle(const IpcMessage& message, const WaitPolicy& wait_policy) {
  const int peer = message.sender;
  Pair& pair = pairs_[peer];
  LocalConnection& connection = pair.connection;
  if (connection.is_ready()) return;
  if (pair.expecting == Expecting::kNothing) send_offer(peer, wait_policy);
  if (!message.ok && pair.problem.empty()) pair.problem = message.text;

  if (pair.expecting == Expecting::kVerdict) return conclude(peer, wait_policy);
  if (pair.expecting == Expecting::kOffer) {
    attempt(pair.problem, [&] {
      if (message.fds.size() != 1) throw Error("an offer came without its memory");
      connection.peer_label = message.text;
      transports_[pair.attempt]->check_peer(message.text);
      const int self = members_.rank;
      connection.outbox =
          transports_[pair.attempt]->open(message.fds[0], inbox_bytes_(message.text), self);
      connection.outbox->write_probe(probe_from(self));
    });
    pair.expecting = Expecting::kWritten;
  } else {
    attempt(pair.problem, [&] {
      if (connection.inbox->read_probe() != probe_from(peer)) {
        throw Error("a test write did not arrive");
      }
    });
    pair.expecting = Expecting::kVerdict;
  }
  peers_.send(peer, topic_, report(pair.problem), {}, wait_policy);
}

void Connector::conclude(int peer, const WaitPolicy& wait_policy) {
  Pair& pair = pairs_[peer];
  pair.expecting = Expecting::kNothing;
  if (pair.problem.empty()) {
    pair.connection.transport = transports_[pair.attempt]->name();
  } else {
    pass_over(peer);
    send_offer(peer, wait_policy);
  }
}

void Connector::pass_over(int peer) {
  Pair& pair = pairs_[peer];
  LocalConnection& connection = pair.connection;
  connection.inbox = connection.outbox = nullptr;
  connection.refusals += concat(connection.refusals.empty() ? "" : "; ",
                                transports_[pair.attempt]->name(), ": ", pair.problem);
  pair.problem.clear();
  if (pair.attempt + 1 == transports_.size()) {
    throw Fault(concat("no transport links ", members_.name(members_.rank), " and ",
                       members_.name(peer), " (", connection.refusals, ')'));
  }
  ++pair.attempt;
}

}  // namespace mycoll
