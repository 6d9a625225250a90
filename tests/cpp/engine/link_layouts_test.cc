#include "engine/link_layouts.h"

#include <gtest/gtest.h>

#include "engine/cuda/launch_builder.h"
#include "engine/executor_profiles.h"
#include "net/remote/transport.h"
#include "sched/scheduler.h"
#include "support/machines.h"
#include "topo/probe/inventory.h"

namespace mycoll {
namespace {

constexpr size_t kMebibyte = 1 << 20;

Hosts hosts_of(int count, int size) {
  std::vector<int> labels;
  for (int host = 0; host < count; ++host) labels.insert(labels.end(), size, host);
  return Hosts(labels);
}

Machine pcie_box() {
  Machine machine = test::nvswitch_box();
  for (Gpu& gpu : machine.gpus) gpu.nvswitch_bandwidth = 0;
  return machine;
}

TEST(Layouts, KeepFourMebibytesInFlightOverTheNetworkAtAnySize) {
  for (const int count : {2, 5, 128, 2048}) {
    for (const LinkUse use : {LinkUse::kCollectives, LinkUse::kMessages}) {
      const LinkLayout layout = cuda_layout({}, hosts_of(count, 8), 0, use);
      EXPECT_GE(size_t{layout.lanes} * kSlotDepth * layout.slot_bytes, 4 * kMebibyte) << count;
    }
  }
}

TEST(Layouts, KeepAnAllToAllWithinThePool) {
  for (const int size : {1, 3, 8}) {
    for (int count = 2; count * size <= 8192; count += (count + 2) / 3) {
      const Hosts hosts = hosts_of(count, size);
      const LinkLayout layout =
          cuda_layout({}, hosts, 0, link_use_for(Collective::kAllToAll, {}, hosts));
      const size_t bytes = Staging::bytes_for(layout) * (hosts.ranks() - size);
      EXPECT_LE(bytes, Tuning().net_pool_bytes) << count << " x " << size;
      EXPECT_EQ(layout.slot_bytes % kSlotGranule, 0U);
    }
  }
}

TEST(Layouts, KeepAHostsInboxesWithin128Mebibytes) {
  for (int size = 2; size <= kMaxLaunchPeers; ++size) {
    for (const int count : {1, 2, 3, 64}) {
      if (count > 1 && size > kMostRanksSpecialised) continue;
      size_t bytes = 0;
      for (const LinkUse use : kLinkUses)
        bytes += cuda_layout({}, hosts_of(count, size), Settings().max_ctas, use).end();
      // The GPU hands out memory for sharing in granules.
      EXPECT_LE(round_up(bytes, 2 * kMebibyte) * (size - 1), 128 * kMebibyte)
          << count << " x " << size;
    }
  }
}

TEST(Layouts, NarrowOnlyWherePcieIsTheLimit) {
  EXPECT_TRUE(is_bound_by_pcie(topology_of(pcie_box(), 1, 8, true)));
  EXPECT_TRUE(is_bound_by_pcie(topology_of(test::nvswitch_box(), 1, 2, true, false)));
  EXPECT_FALSE(is_bound_by_pcie(topology_of(test::nvswitch_box(), 1, 2, true)));
  EXPECT_FALSE(is_bound_by_pcie(topology_of(test::cube_mesh(), 1, 8, true)));
  const GroupTopology by_pcie = topology_of(pcie_box(), 1, 8, true);
  for (int ranks = 2; ranks <= kMaxLaunchPeers; ++ranks) {
    for (uint32_t blocks = 1; blocks <= 40; ++blocks) {
      const LinkLayout wide = cuda_layout({}, Hosts::one(ranks), blocks);
      const LinkLayout narrow = fitted_to(by_pcie, wide, {});
      ASSERT_LE(narrow.end(), wide.end()) << ranks << ' ' << blocks;
      ASSERT_LE(narrow.lanes, 8 * kMaxWorkersPerBlock);
    }
  }
}

TEST(Layouts, OfferLlWithinHostsOnlyForSmallParts) {
  const GroupTopology topology = topology_of(test::nvswitch_box(), 2, 4, true);
  Scheduler scheduler(nominal_caps({}, topology, true, Collective::kAllReduce), topology);
  for (const Dtype dtype : {Dtype::kFloat32, Dtype::kBfloat16}) {
    EXPECT_EQ(scheduler.choose({Collective::kAllReduce, dtype, 1024}).protocol, Protocol::kLl);
    EXPECT_EQ(scheduler.choose({Collective::kAllReduce, dtype, 1 << 20}).protocol,
              Protocol::kSimple);
  }
}

TEST(Layouts, GiveNvLinkLargerSlotsThanRanksOfOneGpu) {
  const LinkLayout full = cuda_layout({}, Hosts::one(2), Settings().max_ctas);
  const GroupTopology by_nvlink = topology_of(test::nvswitch_box(), 1, 2, true);
  const GroupTopology shared(Hosts::one(2), std::vector(2, by_nvlink.rank_topology(0)));
  EXPECT_EQ(fitted_to(by_nvlink, full, {}).slot_bytes, 64U << 10);
  EXPECT_EQ(fitted_to(shared, full, {}).slot_bytes, 32U << 10);
  // With smaller ones, a full host would lose over a tenth of its rate to NVLink's latency.
  EXPECT_EQ(cuda_layout({}, Hosts::one(8), Settings().max_ctas).slot_bytes, 16U << 10);
}

TEST(Layouts, GivePcieBlocksByItsRateAndLlOnlyForSmallCalls) {
  EXPECT_EQ(blocks_for_pcie(12, {}), 2U);
  EXPECT_EQ(blocks_for_pcie(24, {}), 4U);
  EXPECT_EQ(blocks_for_pcie(kFastestPcie, {}), 8U);
  const GroupTopology topology = topology_of(pcie_box(), 1, 2, true, false);
  Scheduler scheduler(nominal_caps({}, topology, true, Collective::kAllReduce), topology);
  const auto protocol_for = [&](uint64_t bytes) {
    return scheduler.choose({Collective::kAllReduce, Dtype::kFloat32, bytes}).protocol;
  };
  EXPECT_EQ(protocol_for(8 << 10), Protocol::kLl);
  EXPECT_EQ(protocol_for(128 << 10), Protocol::kSimple);
}

TEST(Writers, AreLimitedOnlyIfTheFirstStageJustSends) {
  const GroupTopology topology = topology_of(pcie_box(), 1, 2, true, false);
  Settings settings;
  settings.algorithm = Algorithm::kOneShot;
  Planning planning(1, nominal_caps(settings, topology, true, Collective::kAllReduce), topology,
                    Sequence::kCuda);
  std::vector<std::byte> tensor(16 * kMebibyte);
  const auto writers = [&](Collective collective, size_t bytes, double bandwidth) {
    Call call;
    call.collective = collective;
    call.dtype = Dtype::kFloat32;
    call.outputs = {{tensor.data(), bytes}};
    return writers_for(planning.planner.prepare(call, 1), bandwidth, {});
  };
  EXPECT_EQ(writers(Collective::kAllReduce, tensor.size(), 12), 2);
  EXPECT_EQ(writers(Collective::kAllReduce, tensor.size(), 24), 3);
  EXPECT_EQ(writers(Collective::kAllReduce, kMebibyte, 24), 0);      // One pass for each lane.
  EXPECT_EQ(writers(Collective::kBroadcast, tensor.size(), 12), 0);  // This rank receives.
}

TEST(Multicast, IsForGroupsWhoseLinksAreAllThroughHostMemory) {
  EXPECT_TRUE(suits_multicast(topology_of(pcie_box(), 1, 3, true, false), {}));
  EXPECT_TRUE(suits_multicast(topology_of(pcie_box(), 1, 8, true, false), {}));
  EXPECT_FALSE(suits_multicast(topology_of(pcie_box(), 1, 2, true, false), {}));
  EXPECT_FALSE(suits_multicast(topology_of(pcie_box(), 1, 4, true, true), {}));
  EXPECT_FALSE(suits_multicast(topology_of(pcie_box(), 2, 4, true, false), {}));
}

TEST(P2p, EndsAtThePcieSwitchUnlessNvLinksMayJoinTheGpus) {
  std::vector<Gpu> gpus = pcie_box().gpus;
  gpus[1].location.uplinks[1] = gpus[0].location.uplinks[1];
  EXPECT_TRUE(suits_p2p(gpus[0], gpus[1], default_p2p_reach(8)));
  EXPECT_FALSE(suits_p2p(gpus[0], gpus[2], default_p2p_reach(8)));
  EXPECT_FALSE(suits_p2p(gpus[0], gpus[1], PcieReach::kNone));
  EXPECT_TRUE(suits_p2p(gpus[0], gpus[2], PcieReach::kNumaNode));
  EXPECT_FALSE(suits_p2p(gpus[0], gpus[7], PcieReach::kNumaNode));
  EXPECT_TRUE(suits_p2p(gpus[0], gpus[7], PcieReach::kHost));
  gpus[7].nvlinks[0].node = gpus[0].node();
  gpus[6].may_have_unlisted_nvlinks = 1;
  for (const int other : {0, 6, 7}) EXPECT_TRUE(suits_p2p(gpus[0], gpus[other], PcieReach::kNone));
}

TEST(P2p, IsTriedIfAnNvLinkLeadsToAGpuThatTheProbeDoesNotSee) {
  Inventory inventory;
  inventory.add_gpu("0000:01:00.0").add({"0000:02:00.0", 4, false});
  inventory.add_gpu("0000:03:00.0").lacks_nvlinks = true;
  inventory.normalise();
  const Machine machine = inventory.machine();
  EXPECT_EQ(machine.gpus.at(0).may_have_unlisted_nvlinks, 1U);
  EXPECT_EQ(machine.gpus.at(1).may_have_unlisted_nvlinks, 0U);
}

}  // namespace
}  // namespace mycoll
