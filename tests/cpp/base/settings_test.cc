#include "base/settings.h"

#include <cstdlib>

#include "support/threads.h"

namespace mycoll::test {
namespace {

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
           {"MYCOLL_COMPRESSION", "zip", "one of auto, off, lossless, narrow, int8, int4"},
           {"NCCL_DEBUG", "loud", "none, warn, info"},
           {"MYCOLL_IB_HCA", "mlx5_0:x", "such as mlx5_0:1"},
           {"NCCL_SOCKET_IFNAME", "^", "such as eth0"},
           {"MYCOLL_SOCKET_IFNAME", "eth0,^lo", "optional ^"}}) {
    EXPECT_THAT([&] { settings_with({{bad[0], bad[1]}}); },
                ThrowsMessage<UsageError>(::testing::AllOf(
                    HasSubstr(concat(bad[0], " is '", bad[1], "'")), HasSubstr(bad[2]))));
  }
}

}  // namespace
}  // namespace mycoll::test
