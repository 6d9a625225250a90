#include "os/numa.h"

#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "base/clock.h"
#include "engine/cuda/proxy/proxy_thread.h"
#include "os/shared_memory.h"

namespace mycoll {
namespace {

cpu_set_t cores_of_this_thread() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  return cores;
}

class CoreCounter final : public ProxyThread::Client {
 public:
  bool poll(bool /*may_sleep*/) override {
    const cpu_set_t cores = cores_of_this_thread();
    count = CPU_COUNT(&cores);
    core = sched_getcpu();
    return false;
  }

  std::atomic<int> count = 0;
  std::atomic<int> core = -1;
};

TEST(Numa, AProxyThreadMovesToThoseOfItsCoresThatTheProcessMayUse) {
  const int own = sched_getcpu();
  const auto counter = std::make_shared<CoreCounter>();
  ProxyThread& thread = ProxyThread::number(1);
  thread.add(counter);
  thread.pin_to({own, CPU_SETSIZE - 1, 100'000});
  const Clock::time_point deadline = deadline_after(std::chrono::seconds(10));
  while ((counter->count != 1 || counter->core != own) && Clock::now() < deadline)
    std::this_thread::yield();
  EXPECT_EQ(counter->count, 1);
  EXPECT_EQ(counter->core, own);
  thread.remove(*counter);
}

TEST(Numa, AThreadStaysWhereItIsIfItMayUseNoneOfTheCores) {
  const cpu_set_t before = cores_of_this_thread();
  keep_thread_on(std::vector{100'000});
  const cpu_set_t after = cores_of_this_thread();
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
}

TEST(Numa, SharedMemoryKeepsItsNodeForLaterMappings) {
  constexpr size_t kBytes = 1 << 20;
  const Fd memory = create_shared_memory(kBytes);
  const auto policy = [&] {
    int mode = -1;
    syscall(SYS_get_mempolicy, &mode, nullptr, 0, Mapping(memory, kBytes).data(), MPOL_F_ADDR);
    return mode;
  };
  if (policy() != MPOL_DEFAULT) GTEST_SKIP() << "this process may not set memory policies";
  prefer_numa_node(Mapping(memory, kBytes).data(), kBytes, 0);
  EXPECT_EQ(policy(), MPOL_PREFERRED);
}

}  // namespace
}  // namespace mycoll
