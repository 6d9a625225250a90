#pragma once

#include <algorithm>
#include <list>

#include "net/remote/connection.h"

namespace mycoll {

// Connections of one topic that share an epoll and are polled together, by one thread at a time.
class ConnectionSet {
 public:
  ConnectionSet(const GroupInfo& group, Network& network, TrafficMeter& meter, Topic topic)
      : group_(group), network_(network), meter_(meter), topic_(topic) {}

  // Adds a connection, which lives as long as this set. `staging` must outlive the set.
  Connection& open(int peer, int stripe, const Staging& staging) {
    return connections_.emplace_back(group_, network_, meter_, ConnectionId{peer, topic_, stripe},
                                     staging, epoll_);
  }

  // Polls every connection, and returns whether anything happened. Throws a Fault if no transport
  // works for one. `may_sleep` says that the next poll will not follow at once.
  bool poll(bool may_sleep) {
    // Where all data goes by RDMA, the sockets only show a peer's end, so they are checked rarely:
    // a system call in each poll would double the latency.
    if (may_sleep || std::ranges::any_of(connections_, &Connection::needs_socket) ||
        ++polls_ % kPollsPerRefresh == 0) {
      epoll_.refresh();
    }
    bool moved = false;
    for (Connection& connection : connections_) moved |= connection.poll();
    epoll_.clear();
    return moved;
  }

  void return_credit() {
    for (Connection& connection : connections_) connection.return_credit();
  }

  [[nodiscard]] bool is_connecting() const {
    return std::ranges::any_of(connections_, &Connection::is_connecting);
  }

  // Advances the shutdown of all connections. Call it until it returns true: then the peers have
  // taken what we sent and closed their sides too, or are gone.
  bool shut_down() {
    bool have_ended = true;
    for (Connection& connection : connections_) have_ended &= connection.shut_down();
    if (!have_ended) poll(true);
    return have_ended;
  }

 private:
  static constexpr uint32_t kPollsPerRefresh = 256;

  const GroupInfo& group_;
  Network& network_;
  TrafficMeter& meter_;
  Topic topic_;
  Epoll epoll_;
  std::list<Connection> connections_;
  uint32_t polls_ = 0;
};

}  // namespace mycoll
