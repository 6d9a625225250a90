#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "base/layout/stream_page.h"

namespace mycoll {

// Watches the stream-ordered executor's CUDA stream, which waits on the semaphores of a StreamPage
// and can neither time out nor give up by itself. Apart from has_given_up(), one thread at a time
// may use it.
class StreamWatch {
 public:
  // A wait of the stream for a peer.
  struct Wait {
    int peer;
    Signature ours;
    std::optional<Signature> theirs;  // The peer's signature, if it has sent one that differs.
    Clock::time_point since;          // When check() first saw this wait.
    Clock::time_point counted_from;  // The previous check(): the time since then counts as waiting.
  };

  // `pages` are those of the host's ranks, by local rank. Opens the gate and the credits of our
  // own.
  StreamWatch(std::vector<StreamPage*> pages, int local_rank);

  // Returns the wait that the stream is in, if any. Call it regularly: it only samples, so short
  // waits are counted in proportion to their length.
  std::optional<Wait> check(Clock::time_point now);
  // Whether the semaphore of the wait that check() last returned is still unset.
  [[nodiscard]] bool is_still_waiting() const;

  // Sets has_given_up() if the stream is in a call and has not moved since it was last checked.
  // Call it instead of check() once the group has failed: a stream that moves may still finish its
  // call.
  void give_up_if_stuck();
  // Ends all waits of our stream, now and later. First shuts the gates of the host's other ranks,
  // so that none completes a call with the invalid data that our stream then sends.
  void release();
  // Whether some call of the stream has no valid result.
  [[nodiscard]] bool has_given_up() const;

 private:
  // Moves the stream's latest StreamMark into `mark_`. Returns whether there was a new one.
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
