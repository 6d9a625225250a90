// Faults that only the watchdog finds, because neither a message's signature nor a wait on a link
// reveals them.

#include <latch>

#include "base/interrupt.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;

std::string fault_of(Communicator& group, const Call& call) {
  try {
    group.run(call);
    return "no fault";
  } catch (const Fault& fault) {
    return fault.what();
  }
}

// Waits for the group to fail without making a call, and returns the fault's text.
std::string await_fault(const Communicator& group) {
  for (const auto deadline = deadline_after(kTimeout); Clock::now() < deadline;) {
    try {
      group.throw_if_failed();
    } catch (const Fault& fault) {
      return fault.what();
    }
    std::this_thread::sleep_for(1ms);
  }
  return "no fault";
}

TEST(Watchdog, FindsRanksThatAllOnlySend) {
  on_hosts("aab", {}, [](Communicator& group) {
    std::vector<int32_t> values(1);
    const int rank = group.members().rank;
    if (rank < 2)
      group.run(call_of(Collective::kBroadcast, Dtype::kInt32, {}, {span_of(values)}, rank));
    EXPECT_EQ(await_fault(group),
              "ranks disagree on call 1: rank 0: broadcast of 1 int32 with root 0; rank 1: "
              "broadcast of 1 int32 with root 1; rank 2: not there yet");
  });
}

TEST(Watchdog, ComparesTheSizesOfRanksThatPickDifferentAlgorithms) {
  on_hosts("aabbccdd", {}, [](Communicator& group) {
    const size_t count = group.members().rank == 5 ? 1 << 18 : 1;
    std::vector<int32_t> values(8 * count);
    std::vector<Span> parts(8, {span_of(values).data, 4 * count});
    for (int rank = 0; rank < 8; ++rank) parts[rank].data += rank * parts[rank].bytes;
    EXPECT_EQ(fault_of(group, call_of(Collective::kAllGather, Dtype::kInt32,
                                      {parts[group.members().rank]}, parts)),
              "ranks disagree on call 1: rank 5: all_gather of 262144 int32; ranks 0-4, 6-7: "
              "all_gather of 1 int32");
  });
}

TEST(Watchdog, FindsABarrierThatWaitsForACallOfAnotherSequence) {
  on_hosts("aab", {}, [](Communicator& group) {
    std::vector<int32_t> values(1);
    EXPECT_EQ(
        fault_of(group, group.members().rank == 1 ? out_of_band_barrier() : all_reduce(values)),
        "ranks disagree on call 1: ranks 0, 2: all_reduce(SUM) of 1 int32; rank 1: instead "
        "in barrier 1");
  });
}

TEST(Watchdog, LetsAnotherThreadsCallsPassABarrier) {
  in_group(2, {}, [](Communicator& group) {
    const std::jthread checkpoint([&] {
      std::vector<int32_t> values(1);
      std::this_thread::sleep_for(group.members().rank * 1s);
      EXPECT_EQ(fault_of(group, all_reduce(values)), "no fault");
    });
    std::this_thread::sleep_for((1 - group.members().rank) * 1s);
    group.run(out_of_band_barrier());
  });
}

TEST(Watchdog, ARankThatIsGoneIsMissedWhileASlowOneIsAwaited) {
  for (const char* hosts : {"aaaa", "abcdefghijkl"}) {
    on_hosts(hosts, {}, [](Communicator& group) {
      std::vector<int32_t> values(3);
      group.run(all_reduce(values));
      if (group.members().rank == 3) return;
      EXPECT_THAT(
          group.members().rank == 0 ? fault_of(group, {}) : await_fault(group),
          AllOf(HasSubstr("rank 3 left the group while rank 0 waited for it in call 2, barrier"),
                HasSubstr(concat("It was pid ", getpid(), " on ", Process::current().host,
                                 ", and its last call was call 1, all_reduce(SUM) of 3 int32"))));
      EXPECT_THAT(group.missing_ranks(), ElementsAre(3));
    });
  }
}

TEST(Watchdog, SendingToARankThatIsGoneIsNotTakenForSuccess) {
  for (const char* hosts : {"aa", "ab"}) {
    on_hosts(hosts, {}, [](Communicator& group) {
      group.run({});
      if (group.members().rank == 1) return;
      std::this_thread::sleep_for(500ms);
      EXPECT_THAT(fault_of(group, empty_message(Collective::kSend, 1, 0)),
                  HasSubstr("rank 1 left the group"));
    });
  }
}

TEST(Watchdog, ARankMayLeaveWhileOthersAreYetToReceiveItsLastCall) {
  on_hosts("aabc", {}, [](Communicator& group) {
    const int rank = group.members().rank;
    std::vector<int32_t> values{rank};
    std::this_thread::sleep_for(rank == 0 ? 0ms : 400ms);
    group.run(call_of(Collective::kBroadcast, Dtype::kInt32, {}, {span_of(values)}));
    EXPECT_EQ(values[0], 0);
    if (rank == 1) group.run(empty_message(Collective::kSend, 2, 0));
    if (rank == 2) group.run(empty_message(Collective::kRecv, 1, 0));
  });
}

TEST(Watchdog, ATimeoutNamesTheMissingRanksAndNotTheAwaitedOne) {
  on_hosts("aabbccddeeff", {}, [](Communicator& group) {
    const int rank = group.members().rank;
    const bool is_absent = rank == 7 || rank == 10 || rank == 11;
    group.set_timeout(300ms);
    EXPECT_THAT(
        is_absent ? await_fault(group) : fault_of(group, {}),
        AllOf(HasSubstr("waiting for ranks 7, 10-11 in call 1, barrier. Ranks 7, 10-11 (on "),
              HasSubstr("have not made that call, and never made a call")));
    EXPECT_THAT(group.missing_ranks(), ElementsAre(7, 10, 11));
  });
}

TEST(Watchdog, ATimeoutFollowsAPipelineToItsLateStage) {
  on_hosts("abcd", {}, [](Communicator& group) {
    const int rank = group.members().rank;
    group.set_timeout(rank == 0 ? 500ms : kTimeout);
    EXPECT_THAT(rank == 3 ? await_fault(group)
                          : fault_of(group, empty_message(Collective::kRecv, rank + 1, 5)),
                AllOf(HasSubstr("waiting for rank 3 in a message from rank 1 with tag 5"),
                      HasSubstr("is waiting in a message from rank 3 with tag 5")));
    EXPECT_THAT(group.missing_ranks(), ElementsAre(3));
  });
}

TEST(Watchdog, CallNumbersWrap) {
  Settings settings;
  settings.tuning.first_call_number = UINT32_MAX - 1;
  on_hosts("aab", settings, [](Communicator& group) {
    std::vector<int32_t> values{1};
    for (int call = 0; call < 3; ++call) {
      // One rank is late, so that the others stall and their watchdogs compare call numbers.
      if (group.members().rank == call) std::this_thread::sleep_for(120ms);
      group.run(all_reduce(values));
    }
    EXPECT_EQ(values[0], 27);
    values.resize(group.members().rank == 0 ? 2 : 1);
    EXPECT_THAT(fault_of(group, all_reduce(values)),
                HasSubstr("ranks disagree on call 1: rank 0: "));
  });
}

TEST(Watchdog, EveryRankFindsTheStragglerBehindAnyNumberOfHops) {
  Settings settings;
  settings.algorithm = Algorithm::kRing;
  std::latch asked(12);
  on_hosts("aabbccddeeff", settings, [&](Communicator& group) {
    std::vector<int32_t> values(12);
    group.run({});
    group.reset_stats();
    for (int step = 0; step < 3; ++step) {
      if (group.members().rank == 9) std::this_thread::sleep_for(400ms);
      group.run(all_reduce(values));
    }
    const Stats stats = group.stats();
    EXPECT_EQ(stats.totals.calls, 3U);
    EXPECT_EQ(stats.totals.bytes, 3U * 48);
    EXPECT_GE(stats.totals.time, stats.waited);
    EXPECT_EQ(stats.straggler.value_or(Straggler{}).rank, 9);
    EXPECT_GT(stats.straggler.value_or(Straggler{}).delay, 600ms);
    asked.arrive_and_wait();
  });
}

TEST(Interrupt, EndsTheWaitForRanksThatHaveNotStarted) {
  for (const int rank : {0, 1}) {
    MemoryStore store;
    const std::jthread keyboard([&] {
      while (store.peek(rank == 0 ? "mycoll/board" : "mycoll/cards").empty())
        std::this_thread::yield();
      record_interrupt();
    });
    EXPECT_THAT([&] { Communicator(store, {{rank, 2, {}}, kTimeout, {}}); },
                ThrowsMessage<Fault>(HasSubstr("start-up was interrupted")));
  }
}

TEST(Interrupt, EndsAWaitThatHadBegunButNoLaterOne) {
  in_group(2, {}, [](Communicator& group) {
    const bool is_first = group.members().rank == 0;
    if (is_first) record_interrupt();
    std::this_thread::sleep_for(is_first ? 0ms : 600ms);
    group.run({});
    if (!is_first) {
      std::this_thread::sleep_for(200ms);
      record_interrupt();
    }
    // The ranks share a process, and so the interrupt.
    EXPECT_EQ(is_first ? fault_of(group, {}) : await_fault(group), "rank 0 was interrupted");
  });
}

}  // namespace
}  // namespace mycoll::test
