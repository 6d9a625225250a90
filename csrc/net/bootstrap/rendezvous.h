#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/group_ranks.h"
#include "base/interrupt.h"
#include "net/bootstrap/store.h"
#include "net/secret.h"

namespace mycoll {

// A group's meeting in the store, which takes each rank the same few keys however many there are.
//
// Rank 0 puts up a board with a random epoch. In each round the others append a card that names
// that epoch, and rank 0 answers with a table or a refusal. Whatever earlier groups or failed
// starts have left in the store bears another epoch, and is ignored.
//
// Rank 0 must not use the store's keys again, or shut it down, until all have read the last table.
class Rendezvous {
 public:
  // `settings` are words on which all ranks must agree. `timeout` covers all rounds.
  Rendezvous(Store& store, GroupRanks members, std::string settings, Duration timeout);

  // Every rank's entry, a line of text. The first must be unique to this attempt. Throws a Fault
  // that names the ranks which are late, or differ in wire version or settings.
  std::vector<std::string> all_gather(const std::string& entry);
  // Takes part in a round only to make all ranks fail for this reason.
  [[noreturn]] void fail(const std::string& reason);

  // For ranks that come after this one has given up, or if it cannot take part at all: a line of
  // its rank, a space and the reason may be appended here. It is read only if that rank is missed.
  static constexpr const char* kFailuresKey = "mycoll/failures";

  // Leaves the remaining rounds at most this long.
  void shorten_timeout(Duration timeout);

  // Valid after the first round.
  [[nodiscard]] const Secret& secret() const { return secret_; }

 private:
  struct Announcement;
  struct JoinRequest;

  std::vector<std::string> take_part(const JoinRequest& own);
  std::vector<std::string> lead(const JoinRequest& own);
  std::vector<std::string> follow(JoinRequest own);
  std::optional<std::vector<std::string>> read_table(const JoinRequest& own);
  // By rank. Ranks beyond the group's size come last.
  std::vector<std::optional<JoinRequest>> read_requests();
  void announce(const std::string& refusal, int finished_rounds);
  [[noreturn]] void refuse(const std::string& reason);
  [[nodiscard]] std::string objection_to(const JoinRequest& request) const;
  [[nodiscard]] std::string describe_missing(const std::vector<int>& missing) const;
  void pause_for(Duration pause) const;
  [[nodiscard]] Duration longest_pause() const;

  Store& store_;
  GroupRanks members_;
  std::string settings_;
  Duration timeout_;
  Clock::time_point deadline_;
  uint64_t epoch_ = 0;  // Zero until rank 0 has been seen.
  Secret secret_{};
  int round_ = 0;
  InterruptWatch interrupt_;
};

}  // namespace mycoll
