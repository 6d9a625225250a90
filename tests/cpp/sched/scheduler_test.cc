#include "sched/scheduler.h"

#include <gtest/gtest.h>

#include <random>

#include "base/layout/signature.h"
#include "engine/executor_profiles.h"
#include "sched/cost/simulator.h"
#include "support/machines.h"

namespace mycoll {
namespace {

Question sum_of(uint64_t bytes) { return {Collective::kAllReduce, Dtype::kFloat32, bytes}; }

Policy policy_on_gpus(const Wiring& wiring) {
  return cuda_policy({}, wiring.hosts(), cuda_layout({}, wiring.hosts(), 32));
}

TEST(Scheduler, PicksOneShotForSmallSizesUnlessForced) {
  const Hosts hosts = Hosts::one(8);
  Scheduler scheduler(cpu_policy({}, hosts), Wiring(hosts));
  EXPECT_EQ(scheduler.choose(sum_of(1000)).algorithm, Algorithm::kOneShot);
  EXPECT_EQ(scheduler.choose(sum_of(1 << 20)).algorithm, Algorithm::kTwoShot);
  Settings settings;
  settings.algorithm = Algorithm::kRing;
  Scheduler forced(cpu_policy(settings, hosts), Wiring(hosts));
  EXPECT_EQ(forced.choose(sum_of(4)).algorithm, Algorithm::kRing);
  EXPECT_EQ(forced.choose({Collective::kBarrier}).algorithm, Algorithm::kOneShot);
}

TEST(Scheduler, AcrossHostsPicksTreesForSmallSizesAndRailsForLarge) {
  const Wiring wiring = test::wiring_for("aabbccdd");
  Scheduler scheduler(cpu_policy({}, wiring.hosts()), wiring);
  EXPECT_EQ(scheduler.choose(sum_of(1000)).algorithm, Algorithm::kTree);
  EXPECT_EQ(scheduler.choose(sum_of(16 << 20)).algorithm, Algorithm::kHierarchical);
  EXPECT_EQ(scheduler.choose({Collective::kAllToAll}).algorithm, Algorithm::kOneShot);
}

TEST(Scheduler, AvoidsPairsWhoseTestWriteFailed) {
  const Wiring whole = wiring_of(test::nvswitch_box(), 1, 4, true);
  std::vector<Seat> seats{whole.seat(0), whole.seat(1), whole.seat(2), whole.seat(3)};
  seats[0].mates_without_p2p = 1 << 1;
  seats[1].mates_without_p2p = 1 << 0;
  const Wiring wiring(whole.hosts(), seats);
  EXPECT_EQ(wiring.fabric().kind_between(0, 1), PathKind::kHostBridge);
  EXPECT_EQ(wiring.ring(0), (std::vector{0, 2, 1, 3}));
  EXPECT_EQ(Scheduler(policy_on_gpus(wiring), wiring).choose(sum_of(1 << 30)).algorithm,
            Algorithm::kRing);
}

TEST(Scheduler, UsesLl128OnlyOnListedPathsEvenIfItIsForced) {
  Settings settings;
  settings.protocol = Protocol::kLl128;
  const Wiring box = wiring_of(test::nvswitch_box(), 1, 2, true);
  const auto uses_ll128 = [&](const Hosts& hosts, const auto& change) {
    std::vector<Seat> seats{box.seat(0), box.seat(1)};
    change(seats[0], seats[1]);
    Scheduler scheduler(cuda_policy(settings, hosts, cuda_layout(settings, hosts, 32)),
                        Wiring(hosts, seats));
    return scheduler.choose(sum_of(1 << 20)).protocol == Protocol::kLl128;
  };
  const Hosts one = Hosts::one(2);
  EXPECT_EQ(uses_ll128(one, [](Seat& /*a*/, Seat& /*b*/) {}), box.keeps_lines_whole());
  EXPECT_FALSE(uses_ll128(Hosts::one_each(2), [](Seat& /*a*/, Seat& /*b*/) {}));
  EXPECT_FALSE(uses_ll128(one, [](Seat& a, Seat& /*b*/) { a.gpu.nvswitch_bandwidth = 0; }));
  EXPECT_FALSE(uses_ll128(one, [](Seat& a, Seat& /*b*/) { a.gpu.architecture = 80; }));
  EXPECT_FALSE(
      uses_ll128(one, [](Seat& a, Seat& b) { a.gpu.architecture = b.gpu.architecture = 86; }));
  EXPECT_FALSE(
      uses_ll128(one, [](Seat& a, Seat& b) { a.mates_without_p2p = b.mates_without_p2p = 3; }));
}

TEST(Scheduler, SparesNvLinkTheFlagsOfLargeCalls) {
  const Wiring wiring = wiring_of(test::nvswitch_box(), 1, 8, true);
  Scheduler scheduler(policy_on_gpus(wiring), wiring);
  EXPECT_EQ(scheduler.choose(sum_of(1 << 10)).protocol, Protocol::kLl);
  EXPECT_EQ(scheduler.choose(sum_of(1 << 30)).protocol, Protocol::kSimple);
}

TEST(Scheduler, FindsRingsThatUseEveryNic) {
  EXPECT_EQ(wiring_of(test::nvswitch_box(), 3, 8, true).ring_bandwidth(), 8 * 48);
  EXPECT_EQ(wiring_of(test::cube_mesh(), 3, 8, true).ring_bandwidth(), 4 * 12);
}

TEST(Scheduler, SlicesFitTheirSlotsAndCoverThePart) {
  constexpr Policy kPolicy{.forced = std::nullopt,
                           .lanes = 12,
                           .slot_bytes = 8192,
                           .min_slice = 1024,
                           .ll_payload_bytes = 2048};
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 10'000; ++trial) {
    const uint64_t bytes = random() >> (24 + random() % 40);
    const uint32_t widening = 1U << (random() % 3);
    const bool ll = widening == 1 && random() % 2 == 0;
    const Part part =
        slice_part(kPolicy, ll ? Protocol::kLl : Protocol::kSimple, nullptr, bytes, widening);
    ASSERT_EQ(part.slice_bytes % kSlotGranule, 0U);
    ASSERT_LE(part.slice_bytes * widening, ll ? kPolicy.ll_payload_bytes : kPolicy.slot_bytes);
    ASSERT_GE(part.slice_count() * part.slice_bytes, bytes);
    ASSERT_TRUE(part.has_slice(part.slice_count() - 1));
    ASSERT_FALSE(part.has_slice(part.slice_count()));
  }
}

// An executor as NCCL models its own: a launch, and no cost for a stage beyond the hop.
constexpr Policy kPublishedRing{
    .forced = std::nullopt,
    .lanes = 16,
    .passes_at_once = 16,
    .slot_bytes = 512 << 10,
    .min_slice = 512,
    .ll_payload_bytes = 32 << 10,
    .speeds = {.simple = {.call = 8.4}, .ll = {.call = 6.6}, .specialised_ll = {}}};

TEST(Simulator, MatchesThePublishedRingOnEightH100s) {
  const Wiring wiring = wiring_of(test::nvswitch_box(), 1, 8, true);
  EXPECT_NEAR(simulate(sum_of(1000), {Algorithm::kRing, Protocol::kLl}, kPublishedRing, wiring), 15,
              0.15);
  const uint64_t bytes = uint64_t{8} << 30;
  const double microseconds = simulate(sum_of(bytes), {Algorithm::kRing}, kPublishedRing, wiring);
  EXPECT_NEAR(bytes * 1.75 / microseconds / 1e3, 370, 0.03 * 370);
}

TEST(Simulator, MakesThoseWhoShareALinkWait) {
  const auto time_with = [](int ranks) {
    const Wiring wiring = wiring_of(test::nvswitch_box(), 1, ranks, true);
    const Question broadcast{Collective::kBroadcast, Dtype::kOpaque, 1 << 30};
    return simulate(broadcast, {Algorithm::kOneShot}, kPublishedRing, wiring);
  };
  EXPECT_NEAR(time_with(2), (1 << 30) / 360e3, 30);
  EXPECT_NEAR(time_with(6) / time_with(2), 5, 0.05);
}

TEST(Simulator, FindsThatSmallSlotsCannotFillALink) {
  const Wiring wiring = wiring_of(test::nvswitch_box(), 1, 2, true);
  Policy policy = kPublishedRing;
  policy.slot_bytes = 2048;
  const Question broadcast{Collective::kBroadcast, Dtype::kOpaque, 1 << 30};
  // Each lane moves its two slots in one round trip.
  const double round_trips = (1 << 30) / (16.0 * 2 * 2048);
  EXPECT_NEAR(simulate(broadcast, {}, policy, wiring) / round_trips, 2 * 3.4, 0.1);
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
