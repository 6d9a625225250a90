#pragma once

#include <array>
#include <cstdint>
#include <filesystem>

namespace mycoll {

// A limit on the cores that some processes may use together.
struct CoreLimit {
  uint64_t identity;  // Equal for the processes of a machine that share the limit.
  double cores;
};

// A process's limits: its affinity mask, and the tightest CPU quota of its cgroups.
using CoreLimits = std::array<CoreLimit, 2>;

// `root` is the folder that holds proc/ and sys/.
CoreLimits own_core_limits(const std::filesystem::path& root = "/");

// How many threads this process can keep busy without taking another's core, if `sharers` processes
// are under `limit`. At least 1. It goes by the most sharers that any call has given for that
// limit, because a subgroup's ranks still share the machine with the ranks outside it.
int fair_share_of(const CoreLimit& limit, int sharers);

}  // namespace mycoll
