#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "net/local/local_peers.h"
#include "net/local/transport.h"

namespace mycoll {

struct LocalConnection {
  std::shared_ptr<Region> inbox;
  std::shared_ptr<Region> outbox;  // The peer's inbox; our own if the peer is ourselves.
  std::string_view transport;      // Empty until connected.
  std::string peer_label;
  std::string refusals;  // Why earlier transports were passed over.

  [[nodiscard]] bool is_ready() const { return !transport.empty(); }
};

// Connects pairs of ranks, on demand, by the first transport that passes a real write both ways.
//
// For each transport in turn, each side sends three letters, every one in answer to the other's
// previous one: an offer of its inbox, word that it has written into the other's, and its verdict
// on what arrived in its own. Both sides so reach the same decision.
class Connector {
 public:
  using InboxBytes = std::function<size_t(const std::string& owners_label)>;

  // `label` is told to peers. It says what we can offer, and so how large our inboxes are.
  Connector(const GroupRanks& members, LocalPeers& peers, Topic topic,
            std::vector<std::shared_ptr<LocalTransport>> transports, std::string label,
            InboxBytes inbox_bytes);

  // Returns once all of `peers` are connected. Meanwhile it also serves any other rank that is
  // trying to reach us, or ranks that each wait for the next would deadlock.
  void connect(const std::vector<int>& peers, const WaitPolicy& wait_policy);

  [[nodiscard]] const LocalConnection& operator[](int peer) const {
    return pairs_[peer].connection;
  }

 private:
  enum class Expecting : uint8_t { kNothing, kOffer, kWritten, kVerdict };

  struct Pair {
    LocalConnection connection;
    Expecting expecting = Expecting::kNothing;
    size_t attempt = 0;
    std::string problem;  // With the current attempt.
  };

  void connect_to_self();
  void send_offer(int peer, const WaitPolicy& wait_policy);
  void answer(const IpcMessage& message, const WaitPolicy& wait_policy);
  void conclude(int peer, const WaitPolicy& wait_policy);
  // Moves on to the next transport, or throws if there is none.
  void pass_over(int peer);

  const GroupRanks& members_;
  LocalPeers& peers_;
  Topic topic_;
  std::vector<std::shared_ptr<LocalTransport>> transports_;
  std::string label_;
  InboxBytes inbox_bytes_;
  std::vector<Pair> pairs_;
};

}  // namespace mycoll
