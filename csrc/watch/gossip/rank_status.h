// What ranks tell each other out of band, and its form on the way.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "watch/report.h"
#include "watch/status_query.h"

namespace mycoll {

// All that a rank shows its neighbours. Each bulletin replaces the one before.
struct RankStatus {
  static constexpr size_t kMaxBytes = 60 << 10;

  Progress progress{};
  std::optional<Departure> departure;  // The first that it has heard of.
  std::optional<StatusQuery> query;
};

inline constexpr size_t kMaxReportBytes = 8 << 10;

std::string encode(const RankStatus& rank_status);
std::string encode(const Report& report, int ranks);

// Both throw an Error unless `bytes`, which come from a peer, make sense in a group of `ranks`.
RankStatus decode_status(std::string_view bytes, int ranks);
Report decode_report(std::string_view bytes, int ranks);

}  // namespace mycoll
