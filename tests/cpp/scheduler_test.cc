#include "sched/scheduler.h"

#include <gtest/gtest.h>

#include <random>

#include "base/link_layout.h"
#include "base/signature.h"

namespace mycoll {
namespace {

constexpr Policy kPolicy{.forced = std::nullopt,
                         .one_shot_limit = 7000,
                         .lanes = 12,
                         .slot_bytes = 8192,
                         .min_slice = 1024,
                         .ll_payload_bytes = 2048,
                         .ll_limit = 50'000};

TEST(Scheduler, PicksOneShotForSmallSizesUnlessForced) {
  EXPECT_EQ(choose_algorithm(kPolicy, Collective::kAllReduce, Hosts::one(8), 1000),
            Algorithm::kOneShot);
  EXPECT_EQ(choose_algorithm(kPolicy, Collective::kAllReduce, Hosts::one(8), 1001),
            Algorithm::kTwoShot);
  EXPECT_EQ(choose_algorithm(kPolicy, Collective::kBroadcast, Hosts::one(2), 1 << 30),
            Algorithm::kOneShot);
  Policy forced = kPolicy;
  forced.forced = Algorithm::kRing;
  EXPECT_EQ(choose_algorithm(forced, Collective::kAllReduce, Hosts::one(8), 4), Algorithm::kRing);
}

TEST(Scheduler, AcrossHostsPicksTreesForSmallSizesAndRailsForLarge) {
  const Hosts hosts({0, 0, 1, 1, 2, 2});
  const auto choice = [&](Collective collective, uint64_t bytes, std::optional<Algorithm> forced) {
    return choose_algorithm({.forced = forced}, collective, hosts, bytes);
  };
  EXPECT_EQ(choice(Collective::kAllReduce, 1000, {}), Algorithm::kTree);
  EXPECT_EQ(choice(Collective::kAllReduce, 1 << 20, {}), Algorithm::kHierarchical);
  EXPECT_EQ(choice(Collective::kAllToAll, 0, {}), Algorithm::kOneShot);
  EXPECT_EQ(choice(Collective::kAllGather, 0, Algorithm::kTree), Algorithm::kHierarchical);
}

TEST(Scheduler, SlicesFitTheirSlotsAndCoverThePart) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 10'000; ++trial) {
    const uint64_t bytes = random() >> (24 + random() % 40);
    const uint32_t widening = 1U << (random() % 3);
    const Part part = slice_part(kPolicy, Collective::kGather, nullptr, bytes, widening);
    const bool ll = part.protocol == Protocol::kLl;
    ASSERT_EQ(ll, bytes <= kPolicy.ll_limit && widening == 1);
    ASSERT_EQ(part.slice_bytes % kSlotGranule, 0U);
    ASSERT_LE(part.slice_bytes * widening, ll ? kPolicy.ll_payload_bytes : kPolicy.slot_bytes);
    ASSERT_GE(part.slice_count() * part.slice_bytes, bytes);
    ASSERT_TRUE(part.has_slice(part.slice_count() - 1));
    ASSERT_FALSE(part.has_slice(part.slice_count()));
  }
}

TEST(Signature, ReadsBackAsWords) {
  const uint64_t identity =
      CallIdentity{~0U, Collective::kReduce, Dtype::kComplex128, ReduceOp::kBitXor, kMaxRanks - 1}
          .pack();
  EXPECT_EQ(describe({identity, uint64_t{16} << 40}),
            "call 4294967295, reduce(BXOR) of 1099511627776 complex128 with root 16383");
  EXPECT_EQ(describe({0, 0}), "a call that cannot be read");
  EXPECT_EQ(describe({~uint64_t{0}, 0}), "a call that cannot be read");
}

}  // namespace
}  // namespace mycoll
