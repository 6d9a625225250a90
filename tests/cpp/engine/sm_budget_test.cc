#include "engine/cuda/device/sm_budget.h"

#include <gtest/gtest.h>

#include <array>
#include <deque>

namespace mycoll {
namespace {

// A sequence of kernels on a stream of its own, which run until the test ends them.
struct Kernels {
  explicit Kernels(SmBudget& budget) : claim(budget, [this] { return !are_running; }) {}

  uint32_t launch(SmBudget::Request request) {
    if (request.stream == nullptr) request.stream = this;
    const SmBudget::Grant grant(std::array{&claim}, request);
    are_running = request.capture == 0;
    return grant.blocks();
  }

  bool are_running = false;
  SmBudget::Claim claim;
};

std::deque<Kernels> sequences_on(SmBudget& budget, size_t count) {
  std::deque<Kernels> all;
  while (all.size() < count) all.emplace_back(budget);
  return all;
}

TEST(SmBudget, KernelsThatTakeTurnsAllGetWhatTheyWant) {
  SmBudget budget(132);
  for (Kernels& kernels : sequences_on(budget, 50)) {
    EXPECT_EQ(kernels.launch({.wanted = 66}), 66U);
    EXPECT_EQ(kernels.launch({.wanted = 66}), 66U);
    kernels.are_running = false;
  }
  const int stream = 0;
  for (Kernels& kernels : sequences_on(budget, 50)) {
    EXPECT_EQ(kernels.launch({.wanted = 66, .stream = &stream}), 66U);
  }
}

TEST(SmBudget, PendingKernelsLeaveAQuarterOfTheirShare) {
  for (const uint32_t multiprocessors : {40, 58, 132}) {
    for (const uint32_t ranks : {1, 2, 8}) {
      for (const bool is_message : {false, true}) {
        SmBudget budget(multiprocessors);
        budget.share_among(ranks);
        uint32_t granted = 0;
        for (Kernels& kernels : sequences_on(budget, 30)) {
          granted += kernels.launch({.wanted = 16, .is_message = is_message});
        }
        EXPECT_LE(granted, multiprocessors / ranks * 3 / 4);
        EXPECT_TRUE(granted > 0 || multiprocessors / ranks < 6);
      }
    }
  }
}

TEST(SmBudget, PendingMessagesLeaveRoomForACollective) {
  SmBudget budget(40);
  std::deque<Kernels> receives = sequences_on(budget, 6);
  for (Kernels& receive : receives) receive.launch({.wanted = 8, .is_message = true});
  EXPECT_GE(Kernels(budget).launch({.wanted = 20}), 3U);
}

TEST(SmBudget, KernelsThatHaveEndedGiveTheirBlocksBack) {
  SmBudget budget(40);
  Kernels first(budget);
  Kernels second(budget);
  EXPECT_EQ(first.launch({.wanted = 20}), 20U);
  EXPECT_EQ(second.launch({.wanted = 20}), 5U);
  first.are_running = false;
  EXPECT_EQ(second.launch({.wanted = 20}), 20U);
}

TEST(SmBudget, BranchesOfOneGraphShareItThoughNoneIsRunning) {
  SmBudget budget(40);
  Kernels first(budget);
  Kernels second(budget);
  EXPECT_EQ(first.launch({.wanted = 20, .capture = 1}), 20U);
  EXPECT_EQ(second.launch({.wanted = 20, .capture = 1}), 5U);
  EXPECT_EQ(second.launch({.wanted = 20, .capture = 2}), 20U);
  first.are_running = true;  // A replay.
  EXPECT_EQ(Kernels(budget).launch({.wanted = 20}), 5U);
}

TEST(SmBudget, IsIdleOnlyWhileNothingRunsOrIsBeingLaunched) {
  SmBudget budget(40);
  Kernels kernels(budget);
  const auto is_idle = [&] {
    bool has_run = false;
    budget.if_idle([&] { has_run = true; });
    return has_run;
  };
  {
    const SmBudget::Grant grant(std::array{&kernels.claim}, {.wanted = 1});
    EXPECT_FALSE(is_idle());
  }
  EXPECT_TRUE(is_idle());
  kernels.are_running = true;
  EXPECT_FALSE(is_idle());
}

}  // namespace
}  // namespace mycoll
