#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/cpu/matching.h"
#include "engine/cpu/run.h"
#include "engine/request.h"

namespace mycoll {

// Sends and receives of CPU tensors. A receive takes the oldest message with its sender and tag.
// Links deliver in order, so a message that has no receive yet, and may be ahead of one that has,
// is copied to a queue of unexpected messages, as in MPI. Not thread-safe.
class CpuMessages {
 public:
  // The most bytes of unexpected messages held at a time. Exceeding it fails the group.
  static constexpr uint64_t kUnexpectedLimit = uint64_t{1} << 30;

  CpuMessages(Health& health, CpuLinks& links);

  // Starts a send or a receive, and appends it to `finished` if its message is here already. If
  // this throws, `request` has not been moved from.
  void post(RequestPtr&& request, std::vector<RequestPtr>& finished);
  // Lets a posted request time out from now on.
  void mark_awaited(const Request& request);
  // From now on, messages that match no receive are discarded. For a rank that is leaving: a peer
  // may be waiting for such a send to end while this rank waits for one of its own.
  void discard_unmatched() { discards_unmatched_ = true; }
  // Advances all sends and receives without blocking, and appends the completed ones to `finished`.
  // Returns whether anything progressed.
  bool advance(std::vector<RequestPtr>& finished);
  // Gives up all sends and receives after the group has failed, and appends them to `finished`.
  void drop_all(std::vector<RequestPtr>& finished);
  void release_free_slots() { lane_.release_free_slots(); }

 private:
  struct Transfer {
    RequestPtr request;
    CpuRun run;
  };

  // A message that is being read from its link.
  struct Arrival {
    RequestPtr request;  // The matching receive. Null if the data goes into `unexpected`.
    UnexpectedMessages::Message unexpected;
    CpuRun run;
  };

  struct Peer {
    std::deque<Transfer> sends;
    // The Request::number of the latest awaited send. Whoever waits for it also waits for those
    // before it.
    uint64_t last_awaited_send = 0;
    std::optional<Arrival> arrival;
    uint64_t slices_to_discard = 0;
  };

  Job prepare(Request& request);
  bool advance_sends(Peer& peer, std::vector<RequestPtr>& finished);
  bool advance_arrival(int sender, std::vector<RequestPtr>& finished);
  // Decides where the next message on the link from `sender` goes.
  void begin_arrival(int sender, Peer& peer);
  void end_arrival(Arrival& arrival, std::vector<RequestPtr>& finished);
  // Copies an unexpected message into a receive's tensor. Fails the group unless the message has
  // the signature `expected`.
  void deliver(const UnexpectedMessages::Message& message, Call& receive,
               const Signature& expected);

  CpuLane lane_;
  Planner planner_;
  std::map<int, Peer> peers_;
  PostedReceives receives_;
  UnexpectedMessages unexpected_;
  uint64_t unexpected_bytes_ = 0;
  uint64_t posted_ = 0;
  size_t pending_ = 0;
  bool discards_unmatched_ = false;
};

}  // namespace mycoll
