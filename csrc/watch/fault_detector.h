#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "watch/gossip/gossip.h"

namespace mycoll {

// A rank's part in finding faults out of band. It shows its neighbours how far it has come,
// compares that with theirs, and takes part in roll calls. Thread-safe.
class Sentry {
 public:
  Sentry(Neighbours& neighbours, const HostPages& pages);

  [[nodiscard]] History& history() { return history_; }
  [[nodiscard]] Waits& waits() { return waits_; }
  [[nodiscard]] std::string fate_of(int rank) const { return grapevine_.fate_of(rank); }

  // Must come before any of the call's data is sent.
  History::Ticket note_call(const Signature& summary, uint64_t bytes);
  // For a call that is beginning: a rank that has ended, and that it cannot do without.
  [[nodiscard]] std::optional<int> missing_from(const Signature& summary) const {
    if (!knows_departure_ || !is_doomed(departure_, roster_.rank, summary)) return std::nullopt;
    return departure_.rank;
  }

  // Calls the roll, unless that is under way for as good a reason. look() then brings a report.
  void raise(const Incident& incident);
  // To be called regularly, and more often while is_calling_roll().
  std::optional<Report> look();
  [[nodiscard]] bool is_calling_roll() const;

  // On the host and on the GPU.
  [[nodiscard]] Duration waited() const;
  void forget_waits() { forgotten_wait_ = forgotten_wait_.load() + waited(); }
  // Asks all ranks, and leaves out those that do not answer soon. Empty if none stands out.
  std::optional<Straggler> survey();

  // Posts a last bulletin.
  void sign_off();

 private:
  bool take_news(Clock::time_point now);
  void learn_of(const Departure& departure);
  [[nodiscard]] std::optional<Departure> departure_of(int rank) const;
  void inspect(const OwnView& own);
  void raise(const Incident& incident, int finder, Clock::time_point now);
  void open(RollCall roll, Clock::time_point now);
  void answer(RollCall& roll, const OwnView& own);
  [[nodiscard]] bool has_fault() const { return roll_ && roll_->concern.is_fault(); }
  [[nodiscard]] bool is_open(Clock::time_point now) const {
    return roll_ && now < closes_at_ && !roll_->is_complete();
  }
  void post(const Progress& progress, Clock::time_point now);

  Neighbours& neighbours_;
  const Roster& roster_;
  RankPage& page_;
  History history_;
  Waits waits_;
  std::atomic<Duration> forgotten_wait_ = Duration::zero();
  Departure departure_{};  // Set once, before the flag.
  std::atomic<bool> knows_departure_ = false;

  mutable std::mutex mutex_;
  Grapevine grapevine_;
  std::optional<RollCall> roll_;
  std::optional<Standing> own_standing_;  // As last answered.
  Clock::time_point troubled_since_;
  Clock::time_point closes_at_;
  uint32_t last_survey_ = 0;  // Of those that are over.
  Bulletin posted_;
  Clock::time_point posted_at_;
};

}  // namespace mycoll
