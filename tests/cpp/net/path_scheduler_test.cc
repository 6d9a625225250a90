// The PathScheduler on simulated paths, in simulated time.

#include "net/remote/tcp/path_scheduler.h"

#include <deque>
#include <numeric>

#include "support/threads.h"

namespace mycoll::test {
namespace {

class SimulatedPaths {
 public:
  explicit SimulatedPaths(std::vector<double> gigabits) : gigabits(std::move(gigabits)) {
    for (int path = 1; path < std::ssize(this->gigabits); ++path) scheduler_.add(path);
  }

  // Sends `frames` payloads, at most four at a time, and returns the rate over the sum of the
  // paths'.
  double efficiency_of_call(int frames) {
    constexpr uint32_t kBytes = 256 << 10;
    const double total = std::accumulate(gigabits.begin(), gigabits.end(), 0.0);
    const double ideal_seconds = 8e-9 * kBytes * frames / total;
    const double step = std::max(ideal_seconds / frames / 16, 5e-6);
    const Clock::time_point start = now;
    std::deque<Positions> ends;
    while (frames > 0 || !ends.empty()) {
      for (; frames > 0 && ends.size() < 4; --frames) {
        const PieceSizes pieces = scheduler_.split(kBytes, now);
        EXPECT_EQ(std::accumulate(pieces.begin(), pieces.end(), 0U), kBytes);
        std::ranges::transform(posted_, pieces, posted_.begin(), std::plus());
        ends.push_back(posted_);
      }
      now += std::chrono::round<Duration>(std::chrono::duration<double>(step));
      for (int path = 0; path < std::ssize(gigabits); ++path) {
        double& delivered = delivered_.at(path);
        delivered = std::min(posted_.at(path), delivered + step * gigabits[path] / 8e-9);
        scheduler_.observe(path, static_cast<uint64_t>(posted_.at(path) - delivered), now);
      }
      while (!ends.empty() && std::ranges::equal(ends.front(), delivered_, std::less_equal()))
        ends.pop_front();
    }
    return ideal_seconds / in_seconds(now - start);
  }

  std::vector<double> gigabits;
  Clock::time_point now{1h};

 private:
  using Positions = std::array<double, kMaxPaths>;

  PathScheduler scheduler_;
  Positions posted_{};
  Positions delivered_{};
};

TEST(PathScheduler, FillsPathsOfAnySpeeds) {
  for (const std::vector<double>& gigabits : std::vector<std::vector<double>>{
           {0.2, 0.4}, {10, 10}, {1, 25}, {25, 1}, {100, 0.1}, {0.1, 100}, {1, 10, 25, 10}}) {
    SimulatedPaths paths(gigabits);
    paths.efficiency_of_call(100);
    EXPECT_GT(paths.efficiency_of_call(200), 0.9) << ::testing::PrintToString(gigabits);
  }
}

TEST(PathScheduler, AVerySlowPathHardlyDelaysTheFirstCall) {
  EXPECT_GT(SimulatedPaths({0.5, 0.005}).efficiency_of_call(100), 0.8);
}

TEST(PathScheduler, FollowsAPathThatSlowsDownAndRecovers) {
  SimulatedPaths paths({10, 10});
  for (const double gigabits : {10.0, 0.01, 10.0}) {
    paths.gigabits[1] = gigabits;
    for (int step = 0; step < 60; ++step) {
      paths.now += 1s;
      paths.efficiency_of_call(20);
    }
    EXPECT_GT(paths.efficiency_of_call(200), 0.9) << gigabits;
  }
}

}  // namespace
}  // namespace mycoll::test
