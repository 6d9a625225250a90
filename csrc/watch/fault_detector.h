#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "watch/gossip/gossip.h"

namespace mycoll {

// One rank's part in finding faults out of band. It posts this rank's Progress to the ranks that
// watch it, compares it with theirs, and starts and answers each StatusQuery. Thread-safe.
class FaultDetector {
 public:
  FaultDetector(const GroupInfo& group, const LocalPeers& local_peers, Network* network,
                ControlMessages& control, const HostPages& pages);

  [[nodiscard]] History& history() { return history_; }
  [[nodiscard]] Waits& waits() { return waits_; }
  // How `rank` was lost, such as "exited". Empty for as long as data may still come from it.
  [[nodiscard]] std::string loss_of(int rank) const { return gossip_.loss_of(rank); }
  // Whether this rank has itself seen that `rank` exited or left the group.
  [[nodiscard]] bool has_ended(int rank) const;

  // Enters a call into the history and the rank's page. Must precede sending any of the call's
  // data.
  History::Ticket record_call(const Signature& summary, uint64_t bytes);
  // A rank that has ended and so dooms `summary`, a call that is just beginning. Empty if none is
  // known.
  [[nodiscard]] std::optional<int> departed_rank_needed_by(const Signature& summary) const {
    if (!knows_departure_ || !must_fail(departure_, members_.rank, summary)) return std::nullopt;
    return departure_.rank;
  }

  // Starts a status query about `error`, unless one has been started for an ErrorKind that explains
  // at least as much. check() later returns the report. `timeout` is the call's own, if it has one.
  void raise(const ErrorRecord& error, std::optional<Duration> timeout = std::nullopt);
  // Exchanges statuses, checks them for faults, and answers the current query. Returns a report
  // once a query about a fault is complete or has timed out. Call it regularly, and more often
  // while has_open_query().
  std::optional<Report> check();
  // Whether a query is still collecting replies.
  [[nodiscard]] bool has_open_query() const;

  // How long this rank has waited for peers, on the host and on the GPU, since forget_waits().
  [[nodiscard]] Duration waited() const;
  void forget_waits() { forgotten_wait_ = forgotten_wait_.load() + waited(); }
  // Asks all ranks how long they have waited, and returns the one that has waited least. Blocks,
  // usually briefly and for at most two seconds, and leaves out ranks that do not reply in time.
  // Empty if all replies are equal, or if there is a fault.
  std::optional<Straggler> survey();

  // Posts this rank's status without the usual rate limit, before it leaves the group.
  void post_final_status();

 private:
  // Takes in the watched ranks' statuses and departures. Returns whether any was new.
  bool take_updates(Clock::time_point now);
  void learn_of(const Departure& departure);
  [[nodiscard]] std::optional<Departure> departure_of(int rank) const;
  // Raises a fault if another rank's progress, or a departure, conflicts with our own calls.
  void inspect(const OwnView& own);
  void raise(const ErrorRecord& error, int reporter, Clock::time_point now,
             std::optional<Duration> timeout = std::nullopt);
  void open(StatusQuery query, Clock::time_point now);
  // The report for a timeout while our own RDMA port keeps a connection from going on.
  [[nodiscard]] std::optional<Report> blame_own_port() const;
  // Adds our reply to `query`, and replies on behalf of ranks that we know to have ended.
  void reply(StatusQuery& query, const OwnView& own);
  [[nodiscard]] bool has_fault() const { return query_ && query_->cause.is_fault(); }
  [[nodiscard]] bool is_open(Clock::time_point now) const {
    return query_ && now < closes_at_ && !query_->is_complete();
  }
  void post(const Progress& progress, Clock::time_point now);

  const GroupInfo& group_;
  Network* network_;  // Null if the group does not use one.
  const GroupRanks& members_;
  RankPage& page_;
  History history_;
  Waits waits_;
  std::atomic<Duration> forgotten_wait_ = Duration::zero();
  Departure departure_{};  // The first that we learn of. Set once, before `knows_departure_`.
  std::atomic<bool> knows_departure_ = false;

  mutable std::mutex mutex_;
  Gossip gossip_;
  std::optional<StatusQuery> query_;
  std::optional<RankState> own_state_;  // The state in our latest reply to `query_`.
  Clock::time_point faulty_since_;      // When the first query about a fault was opened.
  Clock::time_point closes_at_;         // When `query_` stops waiting for replies.
  uint32_t last_survey_ = 0;            // The number of the latest survey that is over.
  RankStatus posted_;
  Clock::time_point posted_at_;
};

}  // namespace mycoll
