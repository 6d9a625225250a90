#include "watch/stream_watch.h"

#include <bit>
#include <utility>

namespace mycoll {
namespace {

template <class Word>
Word peek(Word& word) {
  return std::atomic_ref(word).load();
}

}  // namespace

StreamWatch::StreamWatch(std::vector<StreamPage*> pages, int local_rank)
    : pages_(std::move(pages)), own_(*pages_.at(local_rank)) {
  own_.gate.value = 1;
  for (auto& link : own_.slots) {
    for (StreamSlot& slot : link) slot.credit.value = 1;
  }
}

bool StreamWatch::take_mark() {
  if (is_unmoved()) return false;
  mark_ = std::bit_cast<StreamMark>(std::atomic_ref(own_.mark).exchange(0));
  return true;
}

bool StreamWatch::is_still_waiting() const {
  StreamSlot& slot = own_.slots[mark_.peer][mark_.slot];
  return peek((mark_.kind == StreamMark::kAwaitsCredit ? slot.credit : slot.filled).value) == 0 &&
         is_unmoved();
}

std::optional<StreamWatch::Wait> StreamWatch::check(Clock::time_point now) {
  const Clock::time_point last_check = std::exchange(checked_at_, now);
  if (take_mark()) marked_at_ = now;
  if (mark_.kind < StreamMark::kAwaitsCredit) return std::nullopt;

  Wait wait{static_cast<int>(mark_.peer),
            {peek(own_.identity), mark_.bytes},
            std::nullopt,
            marked_at_,
            last_check};
  if (!is_still_waiting()) {
    // The semaphore is set: either the stream is about to go on, or the digest in it is not ours.
    Signature& sent = own_.slots[mark_.peer][mark_.slot].signature;
    wait.theirs = {peek(sent.identity), peek(sent.bytes)};
    if (mark_.kind != StreamMark::kAwaitsFirstMessage || *wait.theirs == wait.ours ||
        !is_unmoved()) {
      return std::nullopt;
    }
  }
  return wait;
}

void StreamWatch::give_up_if_stuck() {
  if (!take_mark() && mark_.kind != StreamMark::kIdle) has_given_up_ = true;
}

void StreamWatch::release() {
  if (is_released_) return;
  take_mark();
  if (mark_.kind != StreamMark::kIdle) has_given_up_ = true;
  is_released_ = true;
  for (StreamPage* page : pages_) {
    int32_t unforced = 0;
    std::atomic_ref(page->gate.forced).compare_exchange_strong(unforced, Semaphore::kForcedShut);
  }
  const auto open = [](Semaphore& semaphore) {
    std::atomic_ref(semaphore.forced).store(Semaphore::kForcedOpen);
  };
  for (auto& link : own_.slots) {
    for (StreamSlot& slot : link) {
      for (Semaphore* semaphore : {&slot.filled, &slot.negated, &slot.credit}) open(*semaphore);
    }
  }
  open(own_.gate);
}

// Marks are no longer cleared after a release, so any call that begins later leaves one.
bool StreamWatch::has_given_up() const { return has_given_up_ || (is_released_ && !is_unmoved()); }

}  // namespace mycoll
