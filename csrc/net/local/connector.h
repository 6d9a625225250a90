#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "net/local/local_peers.h"
#include "net/local/transport.h"

namespace mycoll {

// The memory through which this rank talks to one rank of its host.
struct LocalConnection {
  std::shared_ptr<Region> inbox;   // Ours, which the peer writes.
  std::shared_ptr<Region> outbox;  // The peer's inbox; our own if the peer is ourselves.
  std::string_view transport;      // The transport's name. Empty until connected.
  std::string peer_label;          // The `label` of the peer's Connector.
  std::string refusals;            // Why earlier transports were passed over.

  [[nodiscard]] bool is_ready() const { return !transport.empty(); }
};

// Connects pairs of ranks on one host, on demand, by the first transport over which a test write
// arrives in both directions.
//
// For each transport in turn, each side sends three messages: an offer of its inbox; after the
// other's offer, a confirmation that it has written into that inbox; and after the other's
// confirmation, its verdict on what arrived in its own. So both sides reach the same decision.
class Connector {
 public:
  // Gives the size of a rank's inboxes from that rank's label.
  using InboxBytes = std::function<size_t(const std::string& owners_label)>;

  // `transports` are in order of preference, and must be the same on all ranks. `label` is sent to
  // peers: it describes this rank's inboxes, and `inbox_bytes` derives their size from it.
  Connector(const GroupRanks& members, LocalPeers& peers, Topic topic,
            std::vector<std::shared_ptr<LocalTransport>> transports, std::string label,
            InboxBytes inbox_bytes);

  // Returns once all of `peers` are connected. Meanwhile it also serves any other rank that is
  // connecting to us, since ranks that each wait for the next would deadlock. Throws a Fault if no
  // transport works, or if a peer ends or is late. Other threads may call it while
  // WaitPolicy::held is unlocked, and wait only for their own peers.
  void connect(const std::vector<int>& peers, const WaitPolicy& wait_policy);

  // The GPU memory that this rank's inboxes take while they are not suspended.
  [[nodiscard]] size_t device_bytes() const;
  // Calls Region::suspend() on all links. No rank may be using them.
  void suspend();
  // Makes the suspended links usable again on this side, at their old addresses. Waits for all
  // connected peers, which must call it too. Throws as connect() does.
  void resume(const WaitPolicy& wait_policy);

  [[nodiscard]] const LocalConnection& operator[](int peer) const {
    return pairs_[peer].connection;
  }

 private:
  // The next message that the peer owes us.
  enum class Expecting : uint8_t { kNothing, kOffer, kWritten, kVerdict };

  struct Pair {
    LocalConnection connection;
    Expecting expecting = Expecting::kNothing;
    size_t attempt = 0;   // The index of the transport being tried.
    std::string problem;  // Why the current attempt has failed, on either side, or empty.
  };

  void connect_to_self();
  void send_offer(int peer, const WaitPolicy& wait_policy);
  void handle(const IpcMessage& message, const WaitPolicy& wait_policy);
  void conclude(int peer, const WaitPolicy& wait_policy);
  // Moves on to the next transport, or throws a Fault if there is none.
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
