#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "watch/gossip/gossip.h"

namespace mycoll {

// A rank's part in finding faults out of band. It shows its neighbours how far it has come,
// compares that with theirs, and takes part in roll calls. Thread-safe.
class FaultDetector {
 public:
  FaultDetector(const GroupInfo& group, const LocalPeers& local_peers, Network* network,
                ControlMessages& control, const HostPages& pages);

  [[nodiscard]] History& history() { return history_; }
  [[nodiscard]] Waits& waits() { return waits_; }
  [[nodiscard]] std::string loss_of(int rank) const { return gossip_.loss_of(rank); }

  // Must come before any of the call's data is sent.
  History::Ticket record_call(const Signature& summary, uint64_t bytes);
  // For a call that is beginning: a rank that has ended, and that it cannot do without.
  [[nodiscard]] std::optional<int> missing_from(const Signature& summary) const {
    if (!knows_departure_ || !must_fail(departure_, members_.rank, summary)) return std::nullopt;
    return departure_.rank;
  }

  // Calls the roll, unless that is under way for as good a reason. check() then brings a report.
  void raise(const ErrorRecord& error);
  // To be called regularly, and more often while has_open_query().
  std::optional<Report> check();
  [[nodiscard]] bool has_open_query() const;

  // On the host and on the GPU.
  [[nodiscard]] Duration waited() const;
  void forget_waits() { forgotten_wait_ = forgotten_wait_.load() + waited(); }
  // Asks all ranks, and leaves out those that do not answer soon. Empty if none stands out.
  std::optional<Straggler> survey();

  // Posts a last bulletin.
  void post_final_status();

 private:
  bool take_updates(Clock::time_point now);
  void learn_of(const Departure& departure);
  [[nodiscard]] std::optional<Departure> departure_of(int rank) const;
  void inspect(const OwnView& own);
  void raise(const ErrorRecord& error, int finder, Clock::time_point now);
  void open(StatusQuery query, Clock::time_point now);
  void answer(StatusQuery& query, const OwnView& own);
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
  Departure departure_{};  // Set once, before the flag.
  std::atomic<bool> knows_departure_ = false;

  mutable std::mutex mutex_;
  Gossip gossip_;
  std::optional<StatusQuery> query_;
  std::optional<RankState> own_state_;  // As last answered.
  Clock::time_point faulty_since_;
  Clock::time_point closes_at_;
  uint32_t last_survey_ = 0;  // Of those that are over.
  RankStatus posted_;
  Clock::time_point posted_at_;
};

}  // namespace mycoll
