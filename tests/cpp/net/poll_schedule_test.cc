#include "net/remote/poll_schedule.h"

#include <gmock/gmock.h>

#include <set>

namespace mycoll::test {
namespace {

TEST(PollSchedule, QuietConnectionsCostTheSameHoweverManyTheyAre) {
  constexpr size_t kConnections = 1024;
  constexpr size_t kBusy = 77;
  PollSchedule schedule;
  for (size_t index = 0; index < kConnections; ++index) EXPECT_EQ(schedule.add(), index);
  for (uint64_t pass = 0; pass < PollSchedule::kPassesUntilQuiet; ++pass)
    schedule.start_pass(false);

  schedule.mark_busy(kBusy);
  std::set<size_t> polled;
  for (size_t pass = 0; pass < kConnections / PollSchedule::kTurnsPerPass; ++pass) {
    EXPECT_EQ(std::ranges::count(schedule.pass(), kBusy), 1);
    schedule.start_pass(false);
    EXPECT_LE(schedule.pass().size(), PollSchedule::kTurnsPerPass + 1);
    polled.insert(schedule.pass().begin(), schedule.pass().end());
  }
  EXPECT_EQ(polled.size(), kConnections);
  schedule.start_pass(true);
  EXPECT_EQ(schedule.pass().size(), kConnections);
}

}  // namespace
}  // namespace mycoll::test
