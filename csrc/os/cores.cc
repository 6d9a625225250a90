#include "os/cores.h"

#include <sched.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "base/per_process.h"
#include "base/text.h"

namespace mycoll {
namespace {

constexpr int kMostCpus = 8192;  // The kernel's own limit.
constexpr CoreLimit kNoQuota{0, 1e9};

CoreLimit affinity_limit() {
  std::array<cpu_set_t, kMostCpus / CPU_SETSIZE> mask{};
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return {0, 1};
  const std::string_view bytes(reinterpret_cast<const char*>(mask.data()), sizeof(mask));
  return {std::hash<std::string_view>()(bytes),
          static_cast<double>(CPU_COUNT_S(sizeof(mask), mask.data()))};
}

// Version 2 of cgroups writes "max" for no quota, and version 1 writes -1.
CoreLimit quota_of(const std::filesystem::path& cgroup) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(cgroup / "cpu.max") >> quota >> period)) {
    std::ifstream(cgroup / "cpu.cfs_quota_us") >> quota;
    std::ifstream(cgroup / "cpu.cfs_period_us") >> period;
  }
  // The inode tells cgroups apart even in containers, each of which calls its own "/".
  struct stat folder{};
  if (quota <= 0 || period <= 0 || stat(cgroup.c_str(), &folder) != 0) return kNoQuota;
  return {folder.st_ino, quota / period};
}

CoreLimit quota_limit(const std::filesystem::path& root) {
  CoreLimit tightest = kNoQuota;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string_view> fields = split(line, ':');  // number:controllers:path
    if (fields.size() < 3) continue;
    if (!fields[1].empty() && std::ranges::count(split(fields[1], ','), "cpu") == 0) continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / fields[1];
    std::filesystem::path path = line.substr(fields[0].size() + fields[1].size() + 2);
    for (bool is_top = false; !is_top; path = path.parent_path()) {
      is_top = !path.has_relative_path();
      const CoreLimit limit = quota_of(mount / path.relative_path());
      if (limit.cores <= tightest.cores) tightest = limit;
    }
  }
  return tightest;
}

}  // namespace

CoreLimits own_core_limits(const std::filesystem::path& root) {
  return {affinity_limit(), quota_limit(root)};
}

int fair_share_of(const CoreLimit& limit, int sharers) {
  struct Seen {
    std::mutex mutex;
    std::map<uint64_t, int> most_sharers;
  };
  auto& seen = per_process<Seen>();
  const std::scoped_lock lock(seen.mutex);
  int& most = seen.most_sharers[limit.identity];
  most = std::max({most, sharers, 1});
  return std::max(static_cast<int>(limit.cores / most), 1);
}

}  // namespace mycoll
