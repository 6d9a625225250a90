// What ranks tell each other out of band, and its encoding.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "watch/report.h"
#include "watch/status_query.h"

namespace mycoll {

// Everything that a rank posts to the ranks that watch it. Each status replaces the one before.
struct RankStatus {
  static constexpr size_t kMaxBytes = 60 << 10;  // The most that its encoding takes.

  Progress progress{};
  std::optional<Departure> departure;  // The first departure that the rank has learned of.
  std::optional<StatusQuery> query;    // The query in which it is taking part.
};

inline constexpr size_t kMaxReportBytes = 8 << 10;  // The most that an encoded Report takes.

std::string encode(const RankStatus& rank_status);
std::string encode(const Report& report, int ranks);

// Decodes a peer's status. Throws an Error unless `bytes` are valid for a group of `ranks`.
RankStatus decode_status(std::string_view bytes, int ranks);
// Decodes a peer's report for a group of `ranks`. Throws an Error if `bytes` are too short.
Report decode_report(std::string_view bytes, int ranks);

}  // namespace mycoll
