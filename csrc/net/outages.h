#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/clock.h"
#include "base/log.h"
#include "net/topic.h"

namespace mycoll {

// Why a connection that cannot use TCP has no RDMA.
struct RdmaOutage {
  std::string refusals;   // Of the pairs of ports that were tried.
  std::string own_fault;  // See why_unusable(). Empty if any of our ports works.
};

// Tells the user when the network between this rank and a peer breaks and comes back. The many
// connections to a peer tend to break together, and count as one outage. Not thread-safe.
class Outages {
 public:
  Outages(int rank, Log log) : rank_(rank), log_(log) {}

  // A connection to `peer`, last heard from at `since`, has broken. That prints nothing yet: the
  // peer may have died, which the group reports anyway.
  void begin(int peer, const std::string& reason, Clock::time_point since);
  // A new connection joins us to `peer`, at the address `ip`.
  void end(int peer, const std::string& ip);
  void forget(int peer);
  // Names the peers that have been out of reach for long. To be called regularly during an outage.
  void warn_of_long_ones();

  // The connection `id` reaches its peer's host, but must wait for RDMA.
  void begin_for_rdma(const ConnectionId& id, RdmaOutage outage);
  void end_for_rdma(const ConnectionId& id);
  // Why `peer` cannot be reached by RDMA. Empty unless a connection waits for that.
  [[nodiscard]] std::string describe_for_rdma(int peer) const;
  // Whom our own dead ports keep us from reaching, and why. Empty if nobody.
  [[nodiscard]] std::string own_fault() const;

  // How many outages have ended.
  [[nodiscard]] uint64_t count() const { return count_; }
  void reset_count() { count_ = 0; }

 private:
  struct Outage {
    std::string reason;
    Clock::time_point since;
    bool has_warned = false;
  };

  int rank_;
  Log log_;
  std::map<int, Outage> open_;
  std::map<int, Clock::time_point> ended_at_;
  std::map<int, std::map<ConnectionId::Key, RdmaOutage>> without_rdma_;  // By peer. None is empty.
  uint64_t count_ = 0;
};

}  // namespace mycoll
