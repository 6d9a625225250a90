#include "base/settings.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/environment.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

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
  EXPECT_EQ(settings.network.ib_disabled_by, "NCCL_IB_DISABLE=1");
  EXPECT_TRUE(settings.transports.shm && !settings.transports.p2p);
  EXPECT_THAT(settings.warnings, IsEmpty());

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
  EXPECT_TRUE(settings.transports.p2p && settings.transports.ib && !settings.transports.shm);
}

TEST(Settings, ABadValueNamesItsVariableAndWhatItAccepts) {
  for (const auto& bad : std::vector<std::array<std::string, 3>>{
           {"MYCOLL_IB_GID_INDEX", "256", "from -1 to 255"},
           {"MYCOLL_MAX_CTAS", "0x10", "from 1 to 128"},
           {"MYCOLL_REPRODUCIBLE", "2", "0 or 1"},
           {"MYCOLL_PROTO", "LL64", "one of auto, simple, ll, ll128"},
           {"MYCOLL_EXECUTOR", "quick", "one of auto, fused, stream, overlap"},
           {"MYCOLL_COMPRESSION", "zip", "one of auto, off, lossless, narrow, int8, int4"},
           {"MYCOLL_DEBUG", "loud", "none, warn, info"},
           {"MYCOLL_IB_HCA", "mlx5_0:x", "such as mlx5_0:1"},
           {"MYCOLL_SOCKET_IFNAME", "^", "such as eth0"},
           {"MYCOLL_SOCKET_IFNAME", "eth0,^lo", "optional ^"}}) {
    EXPECT_THAT([&] { settings_with({{bad[0], bad[1]}}); },
                ThrowsMessage<UsageError>(::testing::AllOf(
                    HasSubstr(concat(bad[0], " is '", bad[1], "'")), HasSubstr(bad[2]))));
  }
}

TEST(Settings, NcclsValuesAreReadAsNcclReadsThem) {
  const Settings settings = settings_with({{"NCCL_IB_TC", "0x68"},
                                           {"NCCL_IB_SL", "010"},
                                           {"NCCL_IB_GID_INDEX", "3 # RoCE v2"},
                                           {"NCCL_IB_PKEY", "1"},
                                           {"NCCL_IB_TIMEOUT", "32"},
                                           {"NCCL_IB_RETRY_CNT", "7"},
                                           {"NCCL_SHM_DISABLE", "2"},
                                           {"NCCL_P2P_LEVEL", "LOC"},
                                           {"NCCL_NET", "Socket"},
                                           {"NCCL_IB_HCA", "=mlx5_0:1:0:1,=mlx5_1::1,^mlx5_2"},
                                           {"NCCL_SOCKET_IFNAME", "^lo,^docker,veth:1"}});
  EXPECT_THAT(settings.warnings, IsEmpty());
  const NetworkSettings& network = settings.network;
  EXPECT_EQ(std::tie(network.traffic_class, network.service_level, network.gid_index,
                     network.partition_index, network.ack_timeout, network.retries),
            std::tuple(104, 8, 3, 1, 0, 7));
  EXPECT_FALSE(settings.transports.shm || settings.transports.p2p || settings.transports.ib);
  EXPECT_EQ(network.ib_disabled_by, "NCCL_NET=Socket");
  EXPECT_TRUE(network.adapters.accepts("mlx5_0", 1) && network.adapters.accepts("mlx5_1", 2));
  EXPECT_FALSE(network.adapters.accepts("mlx5_0", 2) || network.adapters.accepts("mlx5_2", 1));
  EXPECT_FALSE(network.interfaces.accepts("docker0") || network.interfaces.accepts("veth9"));
  EXPECT_TRUE(network.interfaces.accepts("eth0"));
}

TEST(Settings, NcclsSettingsForLargeFabricsAreRead) {
  const auto read = [](const Variables& variables) {
    const NetworkSettings network = settings_with(variables).network;
    return std::tuple(network.queue_pairs, network.relaxes_ordering, network.uses_ece,
                      network.keeps_to_rails);
  };
  EXPECT_EQ(read({}), std::tuple(1, true, true, false));
  EXPECT_EQ(read({{"NCCL_IB_QPS_PER_CONNECTION", "4"},
                  {"NCCL_IB_PCI_RELAXED_ORDERING", "0"},
                  {"NCCL_IB_ECE_ENABLE", "0"},
                  {"NCCL_CROSS_NIC", "0"}}),
            std::tuple(4, false, false, true));
  using enum PcieReach;
  for (const auto& [level, reach] : {std::pair("LOC", kNone),
                                     {"0", kNone},
                                     {"pix", kPcieSwitch},
                                     {"2", kPcieSwitch},
                                     {"PHB", kNumaNode},
                                     {"SYS", kHost},
                                     {"5", kHost}}) {
    EXPECT_EQ(settings_with({{"NCCL_NET_GDR_LEVEL", level}}).network.gpu_direct_reach, reach)
        << level;
    EXPECT_EQ(settings_with({{"NCCL_P2P_LEVEL", level}}).p2p_reach, reach) << level;
  }
  const Settings nvlink_only = settings_with({{"NCCL_P2P_LEVEL", "NVL"}});
  EXPECT_TRUE(nvlink_only.p2p_reach == kNone && nvlink_only.transports.p2p);
}

TEST(Settings, NoValueOfNcclsIsAnError) {
  for (const char* name :
       {"NCCL_DEBUG", "NCCL_IB_DISABLE", "NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE",
        "NCCL_IB_GID_INDEX", "NCCL_IB_TC", "NCCL_IB_SL", "NCCL_IB_PKEY", "NCCL_IB_TIMEOUT",
        "NCCL_IB_RETRY_CNT", "NCCL_IB_HCA", "NCCL_SOCKET_IFNAME", "NCCL_IB_QPS_PER_CONNECTION",
        "NCCL_NET_GDR_LEVEL", "NCCL_CROSS_NIC"}) {
    for (const char* value :
         {"^", "=^:", ",", "\"\"", "\xff", "-7", "99999999999999999999", "0x"}) {
      EXPECT_LE(settings_with({{name, value}}).warnings.size(), 1) << name << '=' << value;
    }
    const Settings settings = settings_with({{name, "^,"}});
    EXPECT_THAT(settings.warnings,
                ElementsAre(HasSubstr(concat("ignoring ", name, "=^,: it must"))));
    EXPECT_TRUE(settings.transports.p2p && settings.transports.shm && settings.transports.ib);
    EXPECT_FALSE(settings.network.adapters.is_set() || settings.network.interfaces.is_set());
  }
}

TEST(Settings, AnUnknownNameOfOursGetsASuggestion) {
  for (const auto& [typed, meant] : Variables{{"MYCOLL_TRANSPORT", "MYCOLL_TRANSPORTS"},
                                              {"MYCOLL_ALGORITHM", "MYCOLL_ALGO"},
                                              {"MYCOLL_HOST_ID", "MYCOLL_HOSTID"},
                                              {"MYCOLL_REPRODUCABLE", "MYCOLL_REPRODUCIBLE"},
                                              {"mycoll_debug", "MYCOLL_DEBUG"},
                                              {"MYCOLL_IB_TC", "NCCL_IB_TC"},
                                              {"MYCOLL_P2P_DISABLE", "NCCL_P2P_DISABLE"}}) {
    EXPECT_THAT(settings_with({{typed, "1"}}).warnings,
                ElementsAre(concat("ignoring ", typed, ": there is no such setting; did you mean ",
                                   meant, '?')));
  }
  EXPECT_THAT(settings_with({{"MYCOLL_WARP_DRIVE", "1"}, {"MYCOLL_CUDA", "0"}}).warnings,
              ElementsAre("ignoring MYCOLL_WARP_DRIVE: there is no such setting"));
}

TEST(Settings, NcclsFilesCountBelowTheEnvironmentAndInTheirOrder) {
  const std::string user = concat(::testing::TempDir(), "user.", getpid());
  const std::string site = concat(::testing::TempDir(), "site.", getpid());
  std::ofstream(user) << "\xef\xbb\xbfNCCL_IB_TC=8\r\n# NCCL_IB_SL=1\n\nNCCL_IB_PKEY=1\n"
                         "export NCCL_DEBUG=INFO\nMYCOLL_ALGO=ring\nNCCL_IB_HCA==mlx5_0";
  std::ofstream(site) << "NCCL_IB_TC=9\nNCCL_IB_SL=2\n";
  Environment environment({user, site, "/absent"});
  EXPECT_EQ(environment.find({"NCCL_IB_TC"}).source(), "NCCL_IB_TC=8 in " + user);
  EXPECT_EQ(environment.find({"NCCL_IB_SL"}).source(), "NCCL_IB_SL=2 in " + site);

  const Settings settings = settings_with({{"NCCL_CONF_FILE", user}, {"NCCL_IB_PKEY", "2"}});
  EXPECT_EQ(settings.network.traffic_class, 8);
  EXPECT_EQ(settings.network.partition_index, 2);
  EXPECT_EQ(settings.algorithm, std::nullopt);
  EXPECT_EQ(settings.network.adapters.source(), "NCCL_IB_HCA==mlx5_0 in " + user);
  EXPECT_THAT(settings.warnings, ElementsAre(HasSubstr("'export NCCL_DEBUG=INFO' in " + user)));
  for (const std::string& file : {user, site}) std::filesystem::remove(file);
}

}  // namespace
}  // namespace mycoll::test
