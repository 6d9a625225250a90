#include "net/remote/tcp/path_scheduler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "base/portable.h"

namespace mycoll {
namespace {

// What one more piece costs both sides in system calls. It keeps pieces large on fast networks.
constexpr double kSecondsPerPiece = 50e-6;
// The time after which a measurement has lost half its weight.
constexpr double kHalfLifeSeconds = 0.3;

}  // namespace

bool PathScheduler::has_room() const {
  return std::ranges::all_of(paths_,
                             [](const Path& path) { return path.backlog < path.max_backlog; });
}

PieceSizes PathScheduler::split(uint32_t bytes, Clock::time_point now) {
  PieceSizes pieces{};
  for (uint32_t units = ceil_div(bytes, kUnitBytes); units > 0; --units) {
    const uint32_t unit = bytes / units;
    const int chosen = choose(unit, pieces, now);
    Path& path = paths_.at(chosen);
    if (path.backlog == 0) path.counted_until = now;
    path.backlog += unit;
    path.last_used = now;
    pieces.at(chosen) += unit;
    bytes -= unit;
  }
  return pieces;
}

int PathScheduler::choose(uint32_t unit, const PieceSizes& pieces, Clock::time_point now) const {
  int best = 0;
  double earliest = std::numeric_limits<double>::infinity();
  for (int number = 0; number < kMaxPaths; ++number) {
    const Path& path = paths_.at(number);
    if (!path.is_connected || (number != 0 && path.backlog >= path.max_backlog)) continue;
    if (path.needs_probe(now)) return number;
    const double arrival =
        path.seconds_for(path.backlog + unit) + (pieces.at(number) == 0 ? kSecondsPerPiece : 0);
    if (arrival < earliest) std::tie(best, earliest) = std::pair(number, arrival);
  }
  return best;
}

// A probe may delay a call by as long as it takes, so a slower path is probed less often.
bool PathScheduler::Path::needs_probe(Clock::time_point now) const {
  constexpr double kPausePerProbeTime = 1000;
  return backlog == 0 && in_seconds(now - last_used) >
                             std::clamp(kPausePerProbeTime * seconds_for(kUnitBytes), 1.0, 30.0);
}

void PathScheduler::observe(int number, uint64_t backlog, Clock::time_point now) {
  Path& path = paths_.at(number);
  if (path.backlog == 0) return;
  const uint64_t delivered = path.backlog - std::min(backlog, path.backlog);
  path.backlog -= delivered;
  path.max_backlog += delivered;
  double busy = in_seconds(now - std::exchange(path.counted_until, now));
  // The backlog ran out at an unknown time since the last look, which may be long ago. That can
  // show that the path is faster than we thought, but not that it is slower.
  if (path.backlog == 0) busy = std::min(busy, path.seconds_for(delivered));

  const double age = in_seconds(now - std::exchange(path.last_measured, now));
  const double weight =
      std::max(std::exp2(-age / kHalfLifeSeconds), kUnitBytes / path.delivered_bytes);
  path.delivered_bytes = weight * path.delivered_bytes + static_cast<double>(delivered);
  path.busy_seconds = weight * path.busy_seconds + busy;
}

}  // namespace mycoll
