#include "os/cores.h"

#include <sched.h>

#include <fstream>

#include "support/threads.h"

namespace mycoll::test {
namespace {

CoreLimit quota_among(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = concat(::testing::TempDir(), "cgroups.", getpid());
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  }
  const CoreLimit quota = own_core_limits(root)[1];
  std::filesystem::remove_all(root);
  return quota;
}

TEST(Cores, TheTightestQuotaOfAnyEnclosingCgroupCounts) {
  EXPECT_EQ(quota_among({{"proc/self/cgroup", "0::/pods/a:b/job\n"},
                         {"sys/fs/cgroup/pods/cpu.max", "800000 100000\n"},
                         {"sys/fs/cgroup/pods/a:b/cpu.max", "250000 100000\n"},
                         {"sys/fs/cgroup/pods/a:b/job/cpu.max", "max 100000\n"}})
                .cores,
            2.5);
  // A container of cgroups version 1 sees its own cgroup at the top, but the host's path for it.
  EXPECT_EQ(quota_among({{"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n"},
                         {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n"},
                         {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}})
                .cores,
            3);
  EXPECT_GT(quota_among({{"proc/self/cgroup", "4:cpu:/\n"},
                         {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                         {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}})
                .cores,
            1e6);
}

TEST(Cores, OnlyThoseWithTheSameMaskShareIt) {
  const CoreLimit unpinned = own_core_limits()[0];
  if (unpinned.cores < 2) GTEST_SKIP() << "it needs two cores";
  std::jthread([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(own_core_limits()[0].cores, 1);
    EXPECT_NE(own_core_limits()[0].identity, unpinned.identity);
  }).join();
  EXPECT_EQ(own_core_limits()[0].identity, unpinned.identity);
}

TEST(Cores, ASubgroupStillSharesWithTheRanksOutsideIt) {
  EXPECT_EQ(fair_share_of({1, 16}, 4), 4);
  EXPECT_EQ(fair_share_of({1, 16}, 2), 4);
  EXPECT_EQ(fair_share_of({2, 8}, 1), 8);
  EXPECT_EQ(fair_share_of({3, 0.5}, 2), 1);
}

}  // namespace
}  // namespace mycoll::test
