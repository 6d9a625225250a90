// How threads share a group's CUDA executor, and what leaving waits for, with a mock for the GPU.

#include "engine/cuda/shared_executor.h"

#include <future>
#include <latch>

#include "engine/group_context.h"
#include "os/thread.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

using ::testing::Return;

class MockExecutor : public CudaExecutor {
 public:
  MOCK_METHOD(int, device, (), (const, override));
  MOCK_METHOD(void, connect, (), (override));
  MOCK_METHOD(std::shared_ptr<void>, lease_stream, (const Call&), (override));
  MOCK_METHOD(Scheduler&, scheduler, (const Call&), (override));
  MOCK_METHOD(void, launch_collectives, (std::span<const Call>, StreamHandle), (override));
  MOCK_METHOD(MessageTicket, launch_messages, (std::span<const Call>, StreamHandle), (override));
  MOCK_METHOD(MessageTicket, all_messages, (), (const, override));
  MOCK_METHOD(CudaTotals, totals, (), (override));
  MOCK_METHOD(bool, is_idle, (), (override));
  MOCK_METHOD(bool, is_idle_but_for_messages, (), (override));
  MOCK_METHOD(std::vector<PendingLink>, take_pending_links, (), (override));
  MOCK_METHOD(void, suspend, (), (override));
  MOCK_METHOD(void, resume, (), (override));
  MOCK_METHOD(CudaMemory, memory, (), (const, override));
  MOCK_METHOD(bool, shut_down, (), (override));
  MOCK_METHOD(std::string_view, transport_to, (int), (const, override));
};

struct MockRank {
  MockRank(Store& store, const GroupRanks& members, const Settings& settings)
      : context(store, members, settings, kTimeout),
        shared(context.health(), [this](int /*device*/, std::mutex& mutex) {
          auto made = std::make_unique<::testing::NiceMock<MockExecutor>>();
          mock = made.get();
          held = &mutex;
          return made;
        }) {
    use(Collective::kBarrier);
  }

  void use(Collective call, const std::function<void()>& action = [] {}) {
    shared.use(call, 0, [&](CudaExecutor& /*executor*/) { action(); });
  }

  void leave_pending(const std::vector<PendingLink>& links) const {
    ON_CALL(*mock, is_idle_but_for_messages).WillByDefault(Return(true));
    ON_CALL(*mock, take_pending_links).WillByDefault(Return(links));
  }

  GroupContext context;
  SharedExecutor shared;
  MockExecutor* mock = nullptr;
  std::mutex* held = nullptr;
};

// `hosts` has a letter for each rank, and equal letters share a host.
void with_mock_ranks(const std::string& hosts,
                     const std::function<void(int rank, MockRank&)>& body) {
  MemoryStore store;
  std::latch joined(std::ssize(hosts));
  std::latch finished(std::ssize(hosts));
  on_threads(static_cast<int>(hosts.size()), [&](const GroupRanks& members) {
    Settings settings;
    settings.network.host_id = hosts[members.rank];
    MockRank rank(store, members, settings);
    joined.arrive_and_wait();
    EXPECT_NO_THROW(body(members.rank, rank));
    finished.arrive_and_wait();
  });
}

TEST(SharedExecutor, ACollectiveThatWaitsToConnectHoldsUpOnlyCollectives) {
  with_mock_ranks("a", [](int /*rank*/, MockRank& rank) {
    ON_CALL(*rank.mock, is_idle).WillByDefault(Return(true));
    std::latch is_waiting(1);
    std::latch is_connected(1);
    const auto first = std::async(std::launch::async, [&] {
      rank.use(Collective::kAllReduce, [&] {
        const Unlocked unlocked(rank.held);
        is_waiting.count_down();
        is_connected.wait();
      });
    });
    is_waiting.wait();
    const auto second = std::async(std::launch::async, [&] { rank.use(Collective::kAllReduce); });
    rank.use(Collective::kSend);
    EXPECT_EQ(second.wait_for(20ms), std::future_status::timeout);
    EXPECT_FALSE(rank.shared.wait_until_idle(Clock::now()));
    is_connected.count_down();
    first.wait();
    second.wait();
    EXPECT_TRUE(rank.shared.wait_until_idle(deadline_after(kTimeout)));
  });
}

TEST(SharedExecutor, AnExceptionDuringALaunchFailsTheGroupAndNamesTheRank) {
  with_mock_ranks("aa", [](int index, MockRank& rank) {
    if (index == 1) {
      EXPECT_THROW(rank.use(Collective::kSend, [] { throw UsageError("refused"); }), UsageError);
      EXPECT_THROW(rank.use(Collective::kSend, [] { throw std::runtime_error("no memory"); }),
                   Fault);
    }
    EXPECT_THAT(rank.context.health().await_report().text, HasSubstr("rank 1: no memory"));
  });
}

TEST(SharedExecutor, RanksThatLeaveWithUnmatchedSendsForEachOtherDoNotWait) {
  for (const std::string hosts : {"aa", "ab"}) {
    with_mock_ranks(hosts, [](int index, MockRank& rank) {
      rank.leave_pending({{1 - index, true, true}, {1 - index, false, true}});
      EXPECT_TRUE(rank.shared.finish_before_leaving(deadline_after(kTimeout)));
    });
  }
}

TEST(SharedExecutor, LeavingWaitsForMessagesThatMayStillEnd) {
  // A send to a peer that stays, and a receive that is moving or awaited.
  for (const PendingLink link : {PendingLink{1, true, true}, PendingLink{1, false, false}}) {
    with_mock_ranks("aa", [&](int index, MockRank& rank) {
      if (index == 1) return;
      rank.leave_pending({link});
      EXPECT_FALSE(rank.shared.finish_before_leaving(deadline_after(150ms)));
    });
  }
}

TEST(SharedExecutor, SuspendingWaitsForOwnCallsAndThenForAllRanks) {
  with_mock_ranks("a", [](int /*rank*/, MockRank& rank) {
    ::testing::MockFunction<void()> barrier;
    const ::testing::InSequence in_sequence;
    EXPECT_CALL(*rank.mock, is_idle).WillOnce(Return(false)).WillOnce(Return(true));
    EXPECT_CALL(barrier, Call);
    EXPECT_CALL(*rank.mock, suspend);
    EXPECT_CALL(*rank.mock, resume);
    EXPECT_CALL(barrier, Call);
    for (int twice = 0; twice < 2; ++twice) rank.shared.suspend(barrier.AsStdFunction());
    EXPECT_THAT([&] { rank.use(Collective::kSend); },
                ThrowsMessage<UsageError>(HasSubstr("call resume() first")));
    for (int twice = 0; twice < 2; ++twice) rank.shared.resume(barrier.AsStdFunction());
    rank.use(Collective::kSend);
  });
}

}  // namespace
}  // namespace mycoll::test
