// The choice of RDMA ports and of their GIDs.

#include "net/rdma_ports.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>

#include "engine/cuda/gpu_affinity.h"
#include "support/machines.h"

namespace mycoll::test {
namespace {

using ::testing::ElementsAre;

int best_gid(const std::vector<std::pair<const char*, bool>>& entries) {
  std::vector<Gid> table;
  for (const auto& [text, is_v2] : entries) {
    Gid& gid = table.emplace_back(Gid{static_cast<int>(table.size()), {}, is_v2});
    inet_pton(AF_INET6, text, gid.bytes.data());
  }
  return choose_gid(table).value_or(Gid{-1}).index;
}

TEST(Gids, RoceV2OverIpv4IsBestAndLinkLocalIsTheLastResort) {
  EXPECT_EQ(best_gid({{"fe80::1", false},
                      {"fe80::1", true},
                      {"::", false},
                      {"2001:db8::1", true},
                      {"::ffff:192.0.2.1", false},
                      {"::ffff:192.0.2.1", true}}),
            5);
  EXPECT_EQ(best_gid({{"::ffff:192.0.2.1", false}, {"2001:db8::1", true}}), 1);
  EXPECT_EQ(best_gid({{"fe80::1", true}, {"::ffff:192.0.2.1", false}}), 1);
  EXPECT_EQ(best_gid({{"fe80::1", true}, {"::", true}, {"::ffff:169.254.0.1", true}}), 2);
  EXPECT_EQ(best_gid({{"::ffff:169.254.0.1", true}, {"2001:db8::1", false}}), 1);
  EXPECT_EQ(best_gid({{"fe80::1", true}, {"::", true}}), -1);
}

TEST(Gids, AnotherInfinibandSubnetIsReachedByItsFloatingLid) {
  const auto route = [](const char* from, const char* to) {
    Gid ours;
    Gid theirs;
    inet_pton(AF_INET6, from, ours.bytes.data());
    inet_pton(AF_INET6, to, theirs.bytes.data());
    const InfinibandRoute found = route_between(ours, theirs, 7);
    return std::pair<int, bool>(found.lid, found.leaves_subnet);
  };
  EXPECT_EQ(route("fe80::1", "fe80::2"), std::pair(7, false));
  EXPECT_EQ(route("fec0:0:0:1::1", "fec0:0:0:2::2"), std::pair(7, true));
  EXPECT_EQ(route("fec0:0:8001:1::1", "fec0:0:8002:1::2"), std::pair(7, false));
  EXPECT_EQ(route("fec0:0:8001:1::1", "fec0:0:8002:2::2"), std::pair(0x8002, true));
}

RdmaPorts ports_called(std::initializer_list<std::pair<const char*, double>> speeds) {
  RdmaPorts ports;
  for (const auto& speed : speeds) {
    RdmaPort& port = ports.usable.emplace_back();
    std::tie(port.name, port.gigabits) = speed;
  }
  return ports;
}

TEST(Ports, FastAndNearOnesComeFirstAndEqualOnesTakeTurns) {
  const RdmaPorts ports = ports_called({{"storage", 25}, {"a", 400}, {"b", 400}});
  const auto order = [&](const std::vector<PortPath>& paths, int turn) {
    std::string names;
    for (const RdmaPort* port : ports.in_order(paths, turn)) names += port->name + ' ';
    return names;
  };
  EXPECT_EQ(ports.fastest_count(), 2);
  EXPECT_EQ(order({}, 0), "a b storage ");
  EXPECT_EQ(order({}, 3), "b a storage ");
  const PortPath near{"b", PathKind::kPcieSwitch};
  EXPECT_EQ(order({near, {"a", PathKind::kHostBridge}}, 1), "b a storage ");
  EXPECT_EQ(order({near, {"a", PathKind::kPcieSwitch}}, 0), "b a storage ");
  EXPECT_EQ(order({near, {"a", PathKind::kPcieSwitch}}, 1), "a b storage ");
}

TEST(Ports, AGpuGetsTheNearestThatMayBeUsed) {
  Machine machine = test::cube_mesh();
  machine.cores = {{0, {0, 1}}, {1, {2, 3}}};
  const RdmaPorts ports = ports_called({{"mlx5_0:1", 100}, {"mlx5_3:1", 100}});
  const GpuAffinity beside(machine, machine.gpus[7], ports);
  EXPECT_EQ(beside.port_paths.at(0).port, "mlx5_3:1");
  EXPECT_TRUE(beside.port_paths.at(0).is_within(NetworkSettings().gpu_direct_reach));
  EXPECT_FALSE(beside.port_paths.at(0).is_within(PcieReach::kNone));
  EXPECT_EQ(beside.cores, (std::vector{2, 3}));
  const GpuAffinity further(machine, machine.gpus[4], ports);
  EXPECT_EQ(further.port_paths.at(0).port, "mlx5_3:1");
  EXPECT_FALSE(further.port_paths.at(0).is_within(NetworkSettings().gpu_direct_reach));
  EXPECT_TRUE(further.port_paths.at(0).is_within(PcieReach::kHost));
  EXPECT_EQ(further.port_paths.at(1).kind, PathKind::kAcrossSockets);
  EXPECT_EQ(GpuAffinity(machine, machine.gpus[4], {}).rank_topology.has_rdma, 0U);
}

TEST(Ports, RanksWithDifferentFavouritesSoonTryOneRail) {
  using ::testing::Pair;
  EXPECT_THAT(pairs_to_try("23014567", "67452301", false),
              ElementsAre(Pair(0, 0), Pair(0, 4), Pair(6, 0), Pair(1, 5), Pair(2, 6)));
  EXPECT_THAT(pairs_to_try("01", "01", false),
              ElementsAre(Pair(0, 0), Pair(1, 1), Pair(0, 1), Pair(1, 0)));
  EXPECT_THAT(pairs_to_try("0", "10", false), ElementsAre(Pair(0, 0), Pair(0, 1)));
  EXPECT_THAT(pairs_to_try("0", "10", true), ElementsAre(Pair(0, 1), Pair(0, 0)));
}

}  // namespace
}  // namespace mycoll::test
