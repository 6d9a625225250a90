// Settings, and the choice of interfaces, ports and GIDs.

#include <arpa/inet.h>

#include <cstdlib>
#include <random>

#include "engine/cuda/gpu_affinity.h"
#include "net/control/interfaces.h"
#include "support/machines.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

using ::testing::ElementsAre;
using Variables = std::map<std::string, std::string>;

Settings settings_with(const Variables& variables) {
  struct Scope {
    const Variables& all;
    ~Scope() {
      for (const auto& [name, value] : all) unsetenv(name.c_str());
    }
  } const scope{variables};
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  return Settings::from_environment();
}

TEST(Settings, NcclsVariablesCountWhereOursAreUnset) {
  Variables variables{
      {"NCCL_HOSTID", "theirs"},    {"NCCL_SOCKET_IFNAME", "^lo"}, {"NCCL_IB_HCA", "=mlx5_0"},
      {"NCCL_IB_GID_INDEX", " 3 "}, {"NCCL_IB_TC", "106"},         {"NCCL_IB_SL", "5"},
      {"NCCL_DEBUG", "Info "},      {"NCCL_IB_DISABLE", "1"},      {"NCCL_P2P_DISABLE", "TRUE"},
      {"NCCL_SHM_DISABLE", "0"},    {"MYCOLL_HOSTID", " "}};
  Settings settings = settings_with(variables);
  EXPECT_EQ(settings.network.host_id, "theirs");
  EXPECT_FALSE(settings.network.interfaces.accepts("lo"));
  EXPECT_FALSE(settings.network.adapters.accepts("mlx5_1"));
  EXPECT_EQ(settings.network.gid_index, 3);
  EXPECT_EQ(settings.network.traffic_class, 106);
  EXPECT_EQ(settings.network.service_level, 5);
  EXPECT_EQ(settings.log.level, Log::kInfo);
  EXPECT_FALSE(settings.transports.ib);
  EXPECT_THAT(settings.summary(), HasSubstr("MYCOLL_TRANSPORTS=shm "));

  variables["MYCOLL_HOSTID"] = "ours";
  variables.insert({{"MYCOLL_SOCKET_IFNAME", "lo"},
                    {"MYCOLL_IB_HCA", "mlx5"},
                    {"MYCOLL_IB_GID_INDEX", "-1"},
                    {"MYCOLL_DEBUG", "NONE"},
                    {"MYCOLL_TRANSPORTS", "IB, p2p"}});
  settings = settings_with(variables);
  EXPECT_EQ(settings.network.host_id, "ours");
  EXPECT_TRUE(settings.network.interfaces.accepts("lo"));
  EXPECT_TRUE(settings.network.adapters.accepts("mlx5_1"));
  EXPECT_EQ(settings.network.gid_index, std::nullopt);
  EXPECT_EQ(settings.log.level, Log::kNone);
  EXPECT_THAT(settings.summary(), HasSubstr("MYCOLL_TRANSPORTS=p2p,ib "));
}

TEST(Settings, ABadValueNamesItsVariableAndWhatItAccepts) {
  for (const auto& bad : std::vector<std::array<std::string, 3>>{
           {"MYCOLL_IB_GID_INDEX", "256", "from -1 to 255"},
           {"NCCL_IB_SL", "five", "from -1 to 15"},
           {"NCCL_IB_DISABLE", "maybe", "0 or 1"},
           {"MYCOLL_PROTO", "LL64", "one of auto, simple, ll, ll128"},
           {"MYCOLL_EXECUTOR", "quick", "one of auto, fused, stream, overlap"},
           {"NCCL_DEBUG", "loud", "none, warn, info"},
           {"MYCOLL_IB_HCA", "mlx5_0:x", "such as mlx5_0:1"},
           {"NCCL_SOCKET_IFNAME", "^", "such as eth0"},
           {"MYCOLL_SOCKET_IFNAME", "eth0,^lo", "optional ^"}}) {
    EXPECT_THAT([&] { settings_with({{bad[0], bad[1]}}); },
                ThrowsMessage<UsageError>(::testing::AllOf(
                    HasSubstr(concat(bad[0], " is '", bad[1], "'")), HasSubstr(bad[2]))));
  }
}

NameFilter filter(std::string_view text, bool has_ports = false) {
  return NameFilter::parse("FILTER", text, has_ports).value_or(NameFilter());
}

TEST(NameFilter, FollowsNcclsSyntax) {
  const auto accepted = [](std::string_view text) {
    std::string names;
    for (const char* name : {"eth1", "eth10", "eth1:0", "ib0"}) {
      if (filter(text).accepts(name)) names += concat(name, ' ');
    }
    return names;
  };
  EXPECT_EQ(accepted("eth1"), "eth1 eth10 eth1:0 ");
  EXPECT_EQ(accepted(" =eth1, ib0 ,"), "eth1 ib0 ");
  EXPECT_EQ(accepted("^eth"), "ib0 ");
  EXPECT_EQ(accepted("^=eth1,eth1:0"), "eth10 ib0 ");
  EXPECT_TRUE(filter("mlx5_0:2,mlx5_1", true).accepts("mlx5_0", 2));
  EXPECT_FALSE(filter("mlx5_0:2,mlx5_1", true).accepts("mlx5_0", 1));
  EXPECT_TRUE(filter("^mlx5_0:2", true).accepts("mlx5_0", 1));
}

TEST(Parsers, WhateverTheyAcceptReadsBackTheSame) {
  const std::array<std::string_view, 14> pieces{"[", "]", ":", "::", ".",       "1",     "255",
                                                "^", "=", ",", " ",  "1.2.3.4", "[::1]", ":80"};
  std::mt19937 random(4);
  int addresses = 0;
  int filters = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string text;
    for (size_t count = random() % 6; count > 0; --count)
      text += pieces.at(random() % pieces.size());
    if (const std::optional<Address> read = Address::parse(text)) {
      const std::optional<Address> again = Address::parse(read->text());
      ASSERT_TRUE(again && again->text() == read->text()) << text;
      ++addresses;
    }
    if (const std::optional<NameFilter> read = NameFilter::parse("", text, trial % 2 == 0)) {
      const NameFilter again = filter(read->source().substr(1), trial % 2 == 0);
      ASSERT_TRUE(again.is_set() && again.accepts("1", 1) == read->accepts("1", 1)) << text;
      ++filters;
    }
  }
  EXPECT_GT(std::min(addresses, filters), 20);
}

Interface interface(const char* name, std::string_view ip) {
  return {name, Address::parse(concat(ip, ":0")).value()};  // NOLINT
}

std::string chosen(const NameFilter& wanted, const char* towards_store, bool all_here = false) {
  std::string names;
  for (const Interface& one :
       choose_interfaces({interface("lo", "127.0.0.1"), interface("docker0", "172.17.0.1"),
                          interface("six", "[2001:db8::1]"), interface("eth0", "192.0.2.1"),
                          interface("eth1", "198.51.100.1")},
                         wanted, Address::parse(towards_store), all_here)) {
    names += one.name + ' ';
  }
  return names;
}

TEST(Interfaces, TheWayToTheStoreComesFirstAndBridgesLast) {
  EXPECT_EQ(chosen({}, "198.51.100.1:9"), "eth1 eth0 six docker0 ");
  EXPECT_EQ(chosen({}, ""), "eth0 eth1 six docker0 ");
  EXPECT_EQ(chosen({}, "", true), "lo ");
  EXPECT_EQ(chosen(filter("eth0"), "198.51.100.1:9", true), "eth0 ");
  EXPECT_EQ(chosen(filter("lo"), ""), "lo ");
  EXPECT_THAT([] { chosen(filter("ib"), ""); },
              ThrowsMessage<UsageError>(HasSubstr("FILTER=ib matches none of the interfaces: lo")));
}

TEST(Interfaces, AddressesThatAreOursTooAreNotDialled) {
  const Interface bridge = interface("docker0", "172.17.0.1");
  const Address far = interface("", "192.0.2.2").address;
  EXPECT_THAT(worth_trying({bridge.address, far}, {bridge}),
              ElementsAre(::testing::Property(&Address::ip, "192.0.2.2")));
  EXPECT_EQ(worth_trying({bridge.address}, {bridge}).size(), 1U);
}

int best_gid(const std::vector<std::pair<const char*, bool>>& entries) {
  std::vector<Gid> table;
  for (const auto& [text, is_v2] : entries) {
    Gid& gid = table.emplace_back(Gid{static_cast<int>(table.size()), {}, is_v2});
    inet_pton(AF_INET6, text, gid.bytes.data());
  }
  return choose_gid(table).value_or(Gid{-1}).index;
}

TEST(Gids, RoceV2OverIpv4IsBestAndLinkLocalNeverDoes) {
  EXPECT_EQ(best_gid({{"fe80::1", false},
                      {"fe80::1", true},
                      {"::", false},
                      {"2001:db8::1", true},
                      {"::ffff:192.0.2.1", false},
                      {"::ffff:192.0.2.1", true}}),
            5);
  EXPECT_EQ(best_gid({{"::ffff:192.0.2.1", false}, {"2001:db8::1", true}}), 1);
  EXPECT_EQ(best_gid({{"fe80::1", true}, {"::ffff:192.0.2.1", false}}), 1);
  EXPECT_EQ(best_gid({{"fe80::1", true}, {"::", true}, {"::ffff:169.254.0.1", true}}), -1);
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
  EXPECT_TRUE(beside.port_paths.at(0).suits_gpu_direct());
  EXPECT_EQ(beside.cores, (std::vector{2, 3}));
  const GpuAffinity further(machine, machine.gpus[4], ports);
  EXPECT_EQ(further.port_paths.at(0).port, "mlx5_3:1");
  EXPECT_FALSE(further.port_paths.at(0).suits_gpu_direct());
  EXPECT_EQ(further.port_paths.at(1).kind, PathKind::kAcrossSockets);
  EXPECT_EQ(GpuAffinity(machine, machine.gpus[4], {}).rank_topology.has_rdma, 0U);
}

TEST(Ports, RanksWithDifferentFavouritesSoonTryOneRail) {
  using ::testing::Pair;
  EXPECT_THAT(pairs_to_try("23014567", "67452301"),
              ElementsAre(Pair(0, 0), Pair(0, 4), Pair(6, 0), Pair(1, 5), Pair(2, 6)));
  EXPECT_THAT(pairs_to_try("01", "01"),
              ElementsAre(Pair(0, 0), Pair(1, 1), Pair(0, 1), Pair(1, 0)));
  EXPECT_THAT(pairs_to_try("0", "10"), ElementsAre(Pair(0, 0), Pair(0, 1)));
}

}  // namespace
}  // namespace mycoll::test
