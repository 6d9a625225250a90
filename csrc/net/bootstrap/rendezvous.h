#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/group_ranks.h"
#include "base/interrupt.h"
#include "net/bootstrap/store.h"
#include "net/bootstrap/table_tree.h"
#include "net/secret.h"

namespace mycoll {

// Gathers text from all of a group's ranks through the store, in one or more rounds. Each rank
// touches the same few keys, however large the group is.
//
// Rank 0 publishes an Announcement with a random epoch. In each round, every other rank appends a
// JoinRequest that names that epoch, and rank 0 replies with a table of all entries or with a
// refusal. Whatever earlier groups or failed starts have left in the store has another epoch, and
// is ignored.
//
// Rank 0 must not reuse the keys, or shut the store down, until all ranks have read the last table.
// Until then, every rank should also keep this object, which may be serving tables to others.
class Rendezvous {
 public:
  // `settings` is a list of words, separated by spaces, on which all ranks must agree. `timeout`
  // covers all rounds together.
  Rendezvous(Store& store, GroupRanks members, std::string settings, Duration timeout);

  // Runs a round, and returns every rank's `entry`, a line of text, by rank. The first round's
  // entry must be unique to this attempt to join. Throws a Fault that names the ranks which are
  // late, or differ in wire version or settings.
  std::vector<std::string> all_gather(const std::string& entry);
  // In a group of more than TableTree::kFanOut ranks, each must call this after the first round.
  void pass_tables_on(const std::vector<Interface>& interfaces, const Log& log) {
    tables_.serve_on(interfaces, log);
  }
  // Takes part in the next round only to make every rank throw a Fault that gives `reason`.
  [[noreturn]] void fail(const std::string& reason);

  // The store key at which a rank that has given up, or cannot take part at all, may append a line
  // "<rank> <reason>". Ranks that time out waiting for that rank quote the reason in their error.
  static constexpr const char* kFailuresKey = "mycoll/failures";

  // Limits the remaining rounds to `timeout` from now, unless the deadline is already sooner.
  void shorten_timeout(Duration timeout);

  // The group's secret, which rank 0 draws. Valid after the first round.
  [[nodiscard]] const Secret& secret() const { return secret_; }

 private:
  struct Announcement;
  struct JoinRequest;

  std::vector<std::string> take_part(const JoinRequest& own);
  std::vector<std::string> lead(const JoinRequest& own);
  std::vector<std::string> follow(JoinRequest own);
  std::optional<std::vector<std::string>> read_table(const JoinRequest& own);
  // The requests of this epoch and round, by rank. Those of ranks beyond the group's size come
  // last.
  std::vector<std::optional<JoinRequest>> read_requests();
  void announce(const std::string& refusal, int finished_rounds);
  [[noreturn]] void refuse(const std::string& reason);
  // Why rank 0 must refuse the group because of `request`. Empty if the request is acceptable.
  [[nodiscard]] std::string objection_to(const JoinRequest& request) const;
  [[nodiscard]] std::string describe_missing(const std::vector<int>& missing) const;
  void pause_for(Duration pause) const;
  [[nodiscard]] Duration longest_pause() const;

  Store& store_;
  GroupRanks members_;
  TableTree tables_;
  std::string settings_;
  Duration timeout_;
  Clock::time_point deadline_;
  uint64_t epoch_ = 0;  // Zero until rank 0's announcement has been seen.
  Secret secret_{};
  int round_ = 0;
  InterruptWatch interrupt_;
};

}  // namespace mycoll
