#pragma once

#include <algorithm>
#include <deque>
#include <span>

#include "net/remote/connection.h"

namespace mycoll {

// Connections that share an epoll and are polled together, by one thread at a time.
class ConnectionSet {
 public:
  ConnectionSet(const GroupInfo& group, Network& network, TrafficMeter& meter)
      : group_(group), network_(network), meter_(meter) {}

  // Adds a connection, which lives as long as this set. `staging` must outlive the set.
  Connection& open(const ConnectionId& id, const Staging& staging) {
    return connections_.emplace_back(group_, network_, meter_, id, staging, epoll_, schedule_);
  }

  // Polls the connections that a PollSchedule picks, and returns whether anything happened. Throws
  // a Fault if no transport works for one. `may_sleep` says that the next poll will not follow at
  // once, so all are polled.
  bool poll(bool may_sleep) {
    schedule_.start_pass(may_sleep);
    const auto needs_socket = [&](size_t index) { return connections_[index].needs_socket(); };
    // Where all data goes by RDMA, the sockets only show a peer's end, so they are checked rarely:
    // a system call in each poll would double the latency.
    if (may_sleep || std::ranges::any_of(polled(), needs_socket) ||
        ++polls_ % kPollsPerRefresh == 0) {
      epoll_.refresh();
    }
    bool moved = false;
    for (const size_t index : polled()) moved |= connections_[index].poll();
    epoll_.clear();
    return moved;
  }

  // The connections that were polled last or have been used since, numbered in the order of open().
  [[nodiscard]] std::span<const size_t> polled() const { return schedule_.pass(); }

  // See Connection::return_credit().
  void return_credit(bool may_hold) {
    for (const size_t index : polled()) connections_[index].return_credit(may_hold);
  }

  // See Connection::advance_recalls().
  bool advance_recalls() {
    return std::ranges::any_of(polled(),
                               [&](size_t index) { return connections_[index].advance_recalls(); });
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
  Epoll epoll_;
  PollSchedule schedule_;
  std::deque<Connection> connections_;
  uint32_t polls_ = 0;
};

}  // namespace mycoll
