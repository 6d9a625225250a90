#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/group_ranks.h"
#include "net/bootstrap/store_client.h"
#include "net/bootstrap/store_server.h"

namespace mycoll {

// Spreads a Rendezvous's tables from rank 0 to all ranks. A table has a line for each rank, so if
// all ranks read it from the store, the store's traffic would grow with the square of their number.
// Only the first kFanOut ranks do. Rank r reads from a mirror that rank r / kFanOut serves, or
// from the store if that fails.
class TableTree {
 public:
  static constexpr int kFanOut = 32;

  TableTree(Store& store, GroupRanks members) : store_(store), members_(std::move(members)) {}
  ~TableTree();
  TableTree(const TableTree&) = delete;
  TableTree& operator=(const TableTree&) = delete;

  // For rank 0: makes `table` the latest.
  void publish(const std::string& table);
  // For other ranks, once rank 0 has published the round's table. Empty while it is on its way.
  // `epoch` tells this Rendezvous from earlier ones.
  std::optional<std::string> try_read(uint64_t epoch, int round);
  // Starts this rank's mirror, if it is to have one, on `interfaces`. With none, its readers are
  // sent to the store. Only the first call counts, and it must follow the first table.
  void serve_on(const std::vector<Interface>& interfaces, const Log& log);

 private:
  // Empty if the mirror is of no use, and an empty string if it does not have the table yet.
  std::optional<std::string> ask_mirror(int round);

  Store& store_;
  GroupRanks members_;
  uint64_t epoch_ = 0;
  std::string first_table_;  // Kept for serve_on().
  bool has_told_readers_ = false;
  std::shared_ptr<StoreServer> own_mirror_;
  bool reads_from_store_ = members_.rank < kFanOut;
  std::optional<StoreClient> mirror_;
  std::optional<Clock::time_point> gives_up_at_;  // While it waits for a table.
};

}  // namespace mycoll
