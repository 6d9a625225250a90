#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "base/layout/stream_page.h"

namespace mycoll {

// Watches a stream that waits on a StreamPage, and so can neither time itself out nor give up. For
// one thread at a time, apart from has_given_up().
class StreamWatch {
 public:
  struct Wait {
    int peer;
    Signature ours;
    std::optional<Signature> theirs;  // If the peer has sent another.
    Clock::time_point since;
    Clock::time_point counted_from;
  };

  // `pages` are those of the host's ranks. This readies our own.
  StreamWatch(std::vector<StreamPage*> pages, int local_rank);

  // To be called regularly. The waits that it sees are a fair sample of all.
  std::optional<Wait> check(Clock::time_point now);
  // Whether the wait that check() last returned still lacks its signal.
  [[nodiscard]] bool is_still_waiting() const;

  // In check()'s stead once the group has failed, since a call may still end well.
  void give_up_if_stuck();
  // Ends all our stream's waits, now and later.
  void release();
  // Whether some call has no result.
  [[nodiscard]] bool has_given_up() const;

 private:
  // Returns whether there was a new one.
  bool take_mark();
  [[nodiscard]] bool is_unmoved() const { return std::atomic_ref(own_.mark).load() == 0; }

  std::vector<StreamPage*> pages_;
  StreamPage& own_;
  StreamMark mark_{StreamMark::kIdle, 0, 0, 0};
  Clock::time_point marked_at_;
  Clock::time_point checked_at_ = Clock::now();
  std::atomic<bool> has_given_up_ = false;
  std::atomic<bool> is_released_ = false;
};

}  // namespace mycoll
