#include "sched/scheduler.h"

#include <gtest/gtest.h>

#include <random>

#include "base/layout/signature.h"
#include "engine/executor_profiles.h"
#include "sched/cost/simulator.h"
#include "support/machines.h"

namespace mycoll {
namespace {

CallShape sum_of(uint64_t bytes) { return {Collective::kAllReduce, Dtype::kFloat32, bytes}; }

ExecutorCaps caps_on_gpus(const GroupTopology& topology) {
  return cuda_caps({}, topology.hosts(), cuda_layout({}, topology.hosts(), 32));
}

TEST(Scheduler, PicksOneShotForSmallSizesUnlessForced) {
  const Hosts hosts = Hosts::one(8);
  Scheduler scheduler(cpu_caps({}, hosts), GroupTopology(hosts));
  EXPECT_EQ(scheduler.choose(sum_of(1000)).algorithm, Algorithm::kOneShot);
  EXPECT_EQ(scheduler.choose(sum_of(1 << 20)).algorithm, Algorithm::kTwoShot);
  Settings settings;
  settings.algorithm = Algorithm::kRing;
  Scheduler forced(cpu_caps(settings, hosts), GroupTopology(hosts));
  EXPECT_EQ(forced.choose(sum_of(4)).algorithm, Algorithm::kRing);
  EXPECT_EQ(forced.choose({Collective::kBarrier}).algorithm, Algorithm::kOneShot);
}

TEST(Scheduler, AcrossHostsPicksTreesForSmallSizesAndRailsForLarge) {
  const GroupTopology topology = test::topology_for("aabbccdd");
  Scheduler scheduler(cpu_caps({}, topology.hosts()), topology);
  EXPECT_EQ(scheduler.choose(sum_of(1000)).algorithm, Algorithm::kTree);
  EXPECT_EQ(scheduler.choose(sum_of(16 << 20)).algorithm, Algorithm::kHierarchical);
  EXPECT_EQ(scheduler.choose({Collective::kAllToAll}).algorithm, Algorithm::kOneShot);
}

// Two-shot would send as many plain bytes, but half of them as sums, which shrink less.
TEST(Scheduler, SendsInputsRatherThanSumsBetweenTwoHostsUnlessItQuantises) {
  const GroupTopology topology = test::topology_for("ab");
  for (const ExecutorCaps& caps : {cpu_caps({}, topology.hosts()), caps_on_gpus(topology)}) {
    Scheduler scheduler(caps, topology);
    CallShape gradients = sum_of(25 << 20);
    const std::vector<Candidate> all = scheduler.candidates(gradients);
    const auto two_shot = std::ranges::find(
        all, Algorithm::kTwoShot, [](const Candidate& one) { return one.choice.algorithm; });
    EXPECT_EQ(all[0].choice.algorithm, Algorithm::kOneShot);
    EXPECT_LT(all[0].estimate.loads[0].bytes, 0.85 * two_shot->estimate.loads[0].bytes);
    gradients.compression = Compression::kInt8;
    EXPECT_NE(scheduler.choose(gradients).algorithm, Algorithm::kOneShot);
  }
}

TEST(Scheduler, SendsTheFewestBytesThatALossyModeAllows) {
  const GroupTopology topology = test::topology_for("aabb");
  Scheduler scheduler(cpu_caps({}, topology.hosts()), topology);
  for (CallShape sum = sum_of(256 << 10); sum.bytes < 64 << 20; sum.bytes += sum.bytes / 2) {
    sum.compression = Compression::kInt4;
    EXPECT_NE(scheduler.choose(sum).algorithm, Algorithm::kTwoShot) << sum.bytes;
  }
}

TEST(Scheduler, AvoidsPairsWhoseTestWriteFailed) {
  const GroupTopology whole = topology_of(test::nvswitch_box(), 1, 4, true);
  std::vector<RankTopology> rank_topologies{whole.rank_topology(0), whole.rank_topology(1),
                                            whole.rank_topology(2), whole.rank_topology(3)};
  rank_topologies[0].local_peers_without_p2p = 1 << 1;
  rank_topologies[1].local_peers_without_p2p = 1 << 0;
  const GroupTopology topology(whole.hosts(), rank_topologies);
  EXPECT_EQ(topology.fabric().kind_between(0, 1), PathKind::kHostBridge);
  EXPECT_EQ(topology.ring(0), (std::vector{0, 2, 1, 3}));
  EXPECT_EQ(Scheduler(caps_on_gpus(topology), topology).choose(sum_of(1 << 30)).algorithm,
            Algorithm::kRing);
}

TEST(Scheduler, UsesLl128OnlyOnListedPathsEvenIfItIsForced) {
  Settings settings;
  settings.protocol = Protocol::kLl128;
  const GroupTopology box = topology_of(test::nvswitch_box(), 1, 2, true);
  const auto uses_ll128 = [&](const Hosts& hosts, const auto& change) {
    std::vector<RankTopology> rank_topologies{box.rank_topology(0), box.rank_topology(1)};
    change(rank_topologies[0], rank_topologies[1]);
    Scheduler scheduler(cuda_caps(settings, hosts, cuda_layout(settings, hosts, 32)),
                        GroupTopology(hosts, rank_topologies));
    return scheduler.choose(sum_of(1 << 20)).protocol == Protocol::kLl128;
  };
  const Hosts one = Hosts::one(2);
  EXPECT_EQ(uses_ll128(one, [](RankTopology& /*a*/, RankTopology& /*b*/) {}), box.supports_ll128());
  EXPECT_FALSE(uses_ll128(Hosts::one_each(2), [](RankTopology& /*a*/, RankTopology& /*b*/) {}));
  EXPECT_FALSE(
      uses_ll128(one, [](RankTopology& a, RankTopology& /*b*/) { a.gpu.nvswitch_bandwidth = 0; }));
  EXPECT_FALSE(
      uses_ll128(one, [](RankTopology& a, RankTopology& /*b*/) { a.gpu.architecture = 80; }));
  EXPECT_FALSE(uses_ll128(
      one, [](RankTopology& a, RankTopology& b) { a.gpu.architecture = b.gpu.architecture = 86; }));
  EXPECT_FALSE(uses_ll128(one, [](RankTopology& a, RankTopology& b) {
    a.local_peers_without_p2p = b.local_peers_without_p2p = 3;
  }));
}

TEST(Scheduler, SparesNvLinkTheFlagsOfLargeCalls) {
  const GroupTopology topology = topology_of(test::nvswitch_box(), 1, 8, true);
  Scheduler scheduler(caps_on_gpus(topology), topology);
  EXPECT_EQ(scheduler.choose(sum_of(1 << 10)).protocol, Protocol::kLl);
  EXPECT_EQ(scheduler.choose(sum_of(1 << 30)).protocol, Protocol::kSimple);
}

TEST(Scheduler, FindsRingsThatUseEveryNic) {
  EXPECT_EQ(topology_of(test::nvswitch_box(), 3, 8, true).ring_bandwidth(), 8 * 48);
  EXPECT_EQ(topology_of(test::cube_mesh(), 3, 8, true).ring_bandwidth(), 4 * 12);
}

TEST(Scheduler, RingsChangeHostsWithinARail) {
  const GroupTopology topology = topology_of(test::nvswitch_box(), 4, 8, true);
  for (int channel = 0; channel < topology.channels(); ++channel) {
    const std::vector<int> ring = topology.ring(channel);
    for (size_t last = 7; last < ring.size(); last += 8)
      EXPECT_EQ(ring[last] % 8, ring[(last + 1) % ring.size()] % 8);
  }
}

TEST(Scheduler, GivesEachGpuItsShareOfThePorts) {
  Machine machine = test::nvswitch_box();
  machine.gpus.resize(2);
  machine.nics.resize(4);
  for (Gpu& gpu : machine.gpus) gpu.location.uplinks[1] = {};  // All ports are now equally far.
  EXPECT_EQ(machine.nics_for(machine.gpus[1])[0], &machine.nics[2]);
  EXPECT_EQ(gpu_rank_topology(machine, machine.gpus[1]).nic.bandwidth, 2 * 50);
}

TEST(Scheduler, SlicesFitTheirSlotsAndCoverThePart) {
  constexpr ExecutorCaps kCaps{.forced = std::nullopt,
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
        slice_part(kCaps, ll ? Protocol::kLl : Protocol::kSimple, nullptr, bytes, widening);
    ASSERT_EQ(part.slice_bytes % kSlotGranule, 0U);
    ASSERT_LE(part.slice_bytes * widening, ll ? kCaps.ll_payload_bytes : kCaps.slot_bytes);
    ASSERT_GE(part.slice_count() * part.slice_bytes, bytes);
    ASSERT_TRUE(part.has_slice(part.slice_count() - 1));
    ASSERT_FALSE(part.has_slice(part.slice_count()));
  }
}

// An executor with the costs of NCCL's own model: a launch, and nothing for a stage beyond the hop.
constexpr ExecutorCaps kPublishedRing{
    .forced = std::nullopt,
    .lanes = 16,
    .passes_at_once = 16,
    .slot_bytes = 512 << 10,
    .min_slice = 512,
    .ll_payload_bytes = 32 << 10,
    .speeds = {.simple = {.call = 8.4}, .ll = {.call = 6.6}, .direct_ll = {}}};

TEST(Simulator, MatchesThePublishedRingOnEightH100s) {
  const GroupTopology topology = topology_of(test::nvswitch_box(), 1, 8, true);
  EXPECT_NEAR(simulate(sum_of(1000), {Algorithm::kRing, Protocol::kLl}, kPublishedRing, topology),
              15, 0.15);
  const uint64_t bytes = uint64_t{8} << 30;
  const double microseconds = simulate(sum_of(bytes), {Algorithm::kRing}, kPublishedRing, topology);
  EXPECT_NEAR(bytes * 1.75 / microseconds / 1e3, 370, 0.03 * 370);
}

TEST(Simulator, MakesThoseWhoShareALinkWait) {
  const auto time_with = [](int ranks) {
    const GroupTopology topology = topology_of(test::nvswitch_box(), 1, ranks, true);
    const CallShape broadcast{Collective::kBroadcast, Dtype::kOpaque, 1 << 30};
    return simulate(broadcast, {Algorithm::kOneShot}, kPublishedRing, topology);
  };
  EXPECT_NEAR(time_with(2), (1 << 30) / 360e3, 30);
  EXPECT_NEAR(time_with(6) / time_with(2), 5, 0.05);
}

TEST(Simulator, FindsThatSmallSlotsCannotFillALink) {
  const GroupTopology topology = topology_of(test::nvswitch_box(), 1, 2, true);
  ExecutorCaps caps = kPublishedRing;
  caps.slot_bytes = 2048;
  const CallShape broadcast{Collective::kBroadcast, Dtype::kOpaque, 1 << 30};
  // Each lane moves its two slots in one round trip.
  const double round_trips = (1 << 30) / (16.0 * 2 * 2048);
  EXPECT_NEAR(simulate(broadcast, {}, caps, topology) / round_trips, 2 * 3.4, 0.1);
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
