#include "engine/membership/shrink_agreement.h"

#include <random>

#include "support/threads.h"

namespace mycoll::test {
namespace {

using ::testing::ElementsAre;

ShrinkAgreement::Request after_a_fault(std::set<int> excluded, Duration timeout = kTimeout,
                                       std::set<int> ended = {}) {
  return {std::move(excluded), true, timeout,
          [ended = std::move(ended)](int rank) { return ended.contains(rank); }};
}

void expect_refusal(ShrinkAgreement& rank, Store& store, const ShrinkAgreement::Request& request,
                    const std::string& text) {
  EXPECT_THAT([&] { rank.reach(store, request); }, ThrowsMessage<Fault>(HasSubstr(text)));
}

TEST(ShrinkAgreement, TheLargerSideGoesOnEvenIfItComesLater) {
  MemoryStore store;
  on_threads(5, [&](const GroupRanks& members) {
    ShrinkAgreement own(members, 1);
    if (members.rank < 2)
      return expect_refusal(own, store, after_a_fault({2, 3, 4}),
                            "already been shrunk without rank");
    std::this_thread::sleep_for(50ms);
    own.reach(store, after_a_fault({0, 1}));
  });
}

TEST(ShrinkAgreement, OfEqualSidesOnlyTheFirstGoesOnButAGroupThatWorksMaySplit) {
  MemoryStore store;
  ShrinkAgreement first({1, 2, {}}, 1);
  ShrinkAgreement second({0, 2, {}}, 1);
  first.reach(store, after_a_fault({0}));
  expect_refusal(second, store, after_a_fault({1}), "already been shrunk without rank 0");
  for (const int rank : {0, 1}) {
    ShrinkAgreement::Request request = after_a_fault({1 - rank});
    request.has_fault = false;
    ShrinkAgreement({rank, 2, {}}, 2).reach(store, request);
  }
}

TEST(ShrinkAgreement, AMinorityWaitsOnlyForRanksThatMayBeAlive) {
  MemoryStore store;
  ShrinkAgreement({0, 4, {}}, 1).reach(store, after_a_fault({1, 2, 3}, Duration::max(), {1, 2}));
  ShrinkAgreement({0, 4, {}}, 2).reach(store, after_a_fault({1, 2, 3}, 1ms));
}

TEST(ShrinkAgreement, AFailureLengthensTheList) {
  MemoryStore store;
  ShrinkAgreement rank({1, 6, {}}, 1);
  expect_refusal(rank, store, after_a_fault({0}, kTimeout, {4}),
                 "rank 4 ended; try again without ranks 0, 4");
  expect_refusal(rank, store, after_a_fault({0, 4}, 1ms), "ranks 2-3, 5 did not join in within");
  EXPECT_THAT(rank.missing(), ElementsAre(0, 2, 3, 4, 5));
}

TEST(ShrinkAgreement, RanksThatEachKnowOfOtherDeathsConverge) {
  constexpr int kSurvivors = 5;
  constexpr int kRanks = 9;
  for (uint32_t seed = 0; seed < 20; ++seed) {
    MemoryStore store;
    on_threads(kSurvivors, [&](const GroupRanks& members) {
      std::mt19937 random(seed * kRanks + members.rank);
      ShrinkAgreement own({members.rank, kRanks, {}}, seed);
      std::set<int> excluded{kSurvivors + members.rank % 4,
                             kSurvivors + static_cast<int>(random() % 4)};
      for (int tries = 1; true; ++tries) {
        ASSERT_LE(tries, 4);
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
        try {
          own.reach(store, after_a_fault(excluded));
          break;
        } catch (const Fault&) {
          excluded = own.missing();
        }
      }
      EXPECT_THAT(excluded, ElementsAre(5, 6, 7, 8));
    });
  }
}

}  // namespace
}  // namespace mycoll::test
