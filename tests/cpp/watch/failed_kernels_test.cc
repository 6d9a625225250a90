// When a kernel that has given up may end, with a write to the status page standing in for it.

#include "engine/group_context.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

bool is_released_within(const Health& health, Duration limit) {
  const Clock::time_point deadline = deadline_after(limit);
  while (!health.has_released_failed_kernels() && Clock::now() < deadline) {
    std::this_thread::sleep_for(1ms);
  }
  return health.has_released_failed_kernels();
}

TEST(FailedKernels, AreHeldOnRequestUntilTheRankAbortsOrLeaves) {
  for (const bool aborts : {true, false}) {
    MemoryStore store;
    HealthHooks hooks;
    hooks.holds_failed_kernels = true;
    GroupContext context(store, {}, {}, kTimeout, hooks);
    Health& health = context.health();
    health.report_fault("a test");
    std::atomic_ref(health.page().cuda_error.kind).store(ErrorKind::kAborted);
    EXPECT_FALSE(is_released_within(health, 200ms));
    aborts ? health.abort({"on purpose"}) : health.begin_leaving();
    EXPECT_TRUE(is_released_within(health, kTimeout));
  }
}

TEST(StalledKernels, MayTimeOutOnlyOnceNoSlowLinkHasMovedForThatLong) {
  MemoryStore store;
  on_threads(2, [&](const GroupRanks& members) {
    GroupContext context(store, members, only("tcp"), kTimeout);
    StatusPage& page = context.health().page();
    const Clock::time_point moved_at = Clock::now();
    context.network()->record_slow_progress(moved_at);
    while (std::atomic_ref(page.may_time_out).load() == 0 && Clock::now() < moved_at + kTimeout) {
      std::atomic_ref(page.expired_timeout_ns).store(Duration(400ms).count());
      std::this_thread::sleep_for(1ms);
    }
    EXPECT_GT(Clock::now() - moved_at, 400ms);
    EXPECT_EQ(std::atomic_ref(page.may_time_out).load(), 1U);
  });
}

}  // namespace
}  // namespace mycoll::test
