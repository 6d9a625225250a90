#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace mycoll {

// Says which of many connections to poll in each pass: those with recent traffic, and a few of the
// others in turn. After an all_to_all in a large group most peers stay quiet, and polling them all
// would slow the busy ones.
class PollSchedule {
 public:
  static constexpr uint64_t kPassesUntilQuiet = 1024;
  static constexpr size_t kTurnsPerPass = 16;

  // Adds a connection, and returns its index. They count from zero.
  size_t add() {
    entries_.emplace_back();
    mark_busy(entries_.size() - 1);
    return entries_.size() - 1;
  }

  // Puts a connection into the current pass, if it is not there, and into the next ones.
  void mark_busy(size_t index) {
    entries_[index].is_quiet_from = passes_ + kPassesUntilQuiet;
    include(index);
  }

  void start_pass(bool includes_all) {
    ++passes_;
    std::erase_if(pass_, [&](size_t index) {
      Entry& entry = entries_[index];
      entry.is_in_pass = passes_ < entry.is_quiet_from;
      return !entry.is_in_pass;
    });
    const size_t turns = includes_all ? entries_.size() : std::min(kTurnsPerPass, entries_.size());
    for (size_t turn = 0; turn < turns; ++turn) {
      include(next_turn_);
      if (++next_turn_ == entries_.size()) next_turn_ = 0;
    }
  }

  // The connections of the current pass. It stays valid while only those are marked busy.
  [[nodiscard]] std::span<const size_t> pass() const { return pass_; }

 private:
  struct Entry {
    uint64_t is_quiet_from = 0;  // A value of `passes_`.
    bool is_in_pass = false;
  };

  void include(size_t index) {
    if (!entries_[index].is_in_pass) pass_.push_back(index);
    entries_[index].is_in_pass = true;
  }

  std::vector<Entry> entries_;
  std::vector<size_t> pass_;
  uint64_t passes_ = 0;
  size_t next_turn_ = 0;
};

}  // namespace mycoll
