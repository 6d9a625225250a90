#pragma once

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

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

  // Starts a send or a receive. If this throws, `request` has not been moved from.
  void post(RequestPtr&& request);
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

  // A posted receive that no message has matched yet.
  struct Receive {
    RequestPtr request;
    Signature signature;
    AwaitedCall awaited;
    StallWatch watch;
  };

  struct UnexpectedMessage {
    int sender;
    Signature signature;
    std::vector<std::byte> data;
  };

  // A message that is being read from its link.
  struct Arrival {
    RequestPtr request;  // The matching receive. Null if the data goes into `unexpected`.
    UnexpectedMessage unexpected;
    CpuRun run;
  };

  struct Peer {
    std::deque<Transfer> sends;
    std::optional<Arrival> arrival;
  };

  bool advance_sends(Peer& peer, std::vector<RequestPtr>& finished);
  bool advance_arrival(int sender, std::vector<RequestPtr>& finished);
  Arrival begin_arrival(int sender);
  std::list<Receive>::iterator first_receive_for(int sender, const Signature& signature);
  // Completes the posted receives that match an unexpected message.
  void deliver_unexpected(std::vector<RequestPtr>& finished);
  void watch_receives();

  CpuLane lane_;
  Planner planner_;
  std::map<int, Peer> peers_;
  std::list<Receive> receives_;
  std::list<UnexpectedMessage> unexpected_;
  uint64_t unexpected_bytes_ = 0;
  size_t pending_ = 0;
};

}  // namespace mycoll
