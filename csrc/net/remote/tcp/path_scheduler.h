#pragma once

#include <array>
#include <cstdint>

#include "base/clock.h"
#include "net/remote/tcp/header.h"

namespace mycoll {

// Splits a connection's payloads among its paths, so that each payload arrives as early as it can.
//
// It goes by each path's backlog and by its measured rate: the bytes delivered, over the time for
// which some were waiting to be. A nominal speed would miss shaping, congestion and other users of
// a NIC. A path that is too slow to help gets nothing but an occasional probe.
class PathScheduler {
 public:
  // Lets split() use a further path. It can always use path 0.
  void add(int path) { paths_.at(path).is_connected = true; }

  // Whether to split a payload now. If not, some path holds as much as it has yet shown that it can
  // carry, and path 0 would get that path's share however slow it is.
  [[nodiscard]] bool has_room() const;
  // Splits a payload, and adds the pieces to their paths' backlogs, which must be up to date.
  PieceSizes split(uint32_t bytes, Clock::time_point now);
  // Records that at most `backlog` bytes of path `number`'s pieces are still unacknowledged.
  void observe(int number, uint64_t backlog, Clock::time_point now);

 private:
  static constexpr uint32_t kUnitBytes = 32 << 10;  // Pieces are made of units of about this size.

  struct Path {
    bool is_connected = false;
    uint64_t backlog = 0;
    // Grows by what is delivered, so that a very slow path is found out before it holds much.
    uint64_t max_backlog = kUnitBytes;
    Clock::time_point last_used;
    Clock::time_point counted_until;  // Of the wait for the present backlog.
    // Sums over all measurements, in which older ones weigh less. They start as one unit at 1
    // Gbit/s.
    double delivered_bytes = kUnitBytes;
    double busy_seconds = kUnitBytes / 125e6;
    Clock::time_point last_measured;

    [[nodiscard]] double seconds_for(uint64_t bytes) const {
      return static_cast<double>(bytes) * busy_seconds / delivered_bytes;
    }
    [[nodiscard]] bool needs_probe(Clock::time_point now) const;
  };

  // The path for the next `unit` bytes of a payload of which `pieces` have been assigned.
  [[nodiscard]] int choose(uint32_t unit, const PieceSizes& pieces, Clock::time_point now) const;

  std::array<Path, kMaxPaths> paths_{
      Path{.is_connected = true, .last_used = {}, .counted_until = {}, .last_measured = {}}};
};

}  // namespace mycoll
