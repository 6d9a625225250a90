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

// Point-to-point messages between CPUs. A receive takes the oldest message with its sender and
// tag, and links deliver in order, so a message that blocks the way to a wanted one is set aside.
class CpuMessages {
 public:
  // The most bytes that may be set aside at a time.
  static constexpr uint64_t kUnexpectedLimit = uint64_t{1} << 30;

  CpuMessages(Health& health, CpuLinks& links);

  // If this throws, the request is still the caller's.
  void post(RequestPtr&& request);
  // Both append the requests that are over to `finished`.
  bool advance(std::vector<RequestPtr>& finished);
  void drop_all(std::vector<RequestPtr>& finished);
  void release_free_slots() { lane_.release_free_slots(); }

 private:
  struct Transfer {
    RequestPtr request;
    CpuRun run;
  };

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

  struct Arrival {
    RequestPtr request;  // Null if the message is being set aside, in `early`.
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
  // Hands messages that were set aside to the receives that want them.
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
