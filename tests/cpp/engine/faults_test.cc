#include <sys/mman.h>

#include <latch>

#include "engine/cpu/messages.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

void expect_fault(Communicator& group, const Call& call, const std::string& text) {
  EXPECT_THAT([&] { group.run(call); }, ThrowsMessage<Fault>(HasSubstr(text)));
}

TEST(Faults, EveryRankHearsOfADisagreementAndNoOutputIsTouched) {
  for (const char* hosts : {"aaaa", "abab", "aabbccddeeff"}) {
    on_hosts(hosts, {}, [](Communicator& group) {
      std::vector<int32_t> values(group.members().rank == 2 ? 101 : 100, 1);
      expect_fault(group, all_reduce(values),
                   "on call 1: rank 2: all_reduce(SUM) of 101 int32; ranks 0-1, 3");
      EXPECT_THAT(values, ::testing::Each(1));
      expect_fault(group, {}, "ranks disagree");
    });
  }
}

TEST(Faults, RanksThatAllOnlyReceiveHearOfADisagreement) {
  on_hosts("abcdefgh", {}, [](Communicator& group) {
    std::vector<int32_t> values(1);
    const int other = (group.members().rank + 1) % 8;
    expect_fault(group, call_of(Collective::kScatter, Dtype::kInt32, {}, {span_of(values)}, other),
                 "ranks disagree");
  });
}

TEST(Faults, ATimeoutNamesTheLateRank) {
  for (const char* hosts : {"aaa", "abc"}) {
    std::latch failed(2);
    on_hosts(hosts, {}, [&](Communicator& group) {
      if (group.members().rank == 1) return failed.wait();
      group.set_timeout(200ms);
      expect_fault(group, {}, "timeout of 0.2 s waiting for rank 1 in call 1, barrier");
      failed.count_down();
    });
  }
}

TEST(Faults, ARankThatLeftIsNamed) {
  for (const char* hosts : {"aa", "ab"}) {
    on_hosts(hosts, {}, [](Communicator& group) {
      if (group.members().rank == 0) expect_fault(group, {}, "rank 1 left the group");
    });
  }
}

TEST(Faults, ARankThatLeftBeforeItWasEverConnectedIsNamed) {
  std::latch left(1);
  std::latch told(12);
  on_hosts("abcdefghijkl", {}, [&](Communicator& group) {
    if (group.members().rank == 4) {
      group.close(kTimeout);
      left.count_down();
    }
    left.wait();
    if (group.members().rank == 9) {
      expect_fault(group, empty_message(Collective::kRecv, 4, 0),
                   "rank 4 left the group while rank 9");
    }
    told.arrive_and_wait();
  });
}

TEST(Faults, AbortEndsABlockedCall) {
  for (const char* hosts : {"aa", "ab", "abbccddeeffg"}) {
    on_hosts(hosts, {}, [&](Communicator& group) {
      if (group.members().rank != 1) return expect_fault(group, {}, "rank 1 aborted the group");
      std::this_thread::sleep_for(20ms);
      group.abort();
    });
  }
}

TEST(Faults, WithoutAnAllowedTransportTheReasonIsGiven) {
  Settings needs_rdma = only("ib");
  needs_rdma.network.adapters = NameFilter::parse("HCA", "=none", true).value_or(NameFilter());
  for (const auto& trial : {std::pair(only("shm"), "has neither ib nor tcp"),
                            std::pair(needs_rdma, "tcp: not in MYCOLL_TRANSPORTS")}) {
    MemoryStore store;
    on_threads(2, [&](const GroupRanks& members) {
      Settings own = trial.first;
      own.network.host_id = concat(members.rank);
      EXPECT_THAT([&] { Communicator(store, {members, kTimeout, own, {}}); },
                  ThrowsMessage<Fault>(HasSubstr(trial.second)));
    });
  }
}

// If a helper thread outlived the failed call, the sanitizers would see it touch the freed buffer.
TEST(Faults, AFailedCallStopsItsHelpersFirst) {
  Settings settings;
  settings.tuning.cpu_lanes = 4;
  for (const auto& trial :
       {std::pair(0ms, "aa"), {1ms, "aa"}, {5ms, "aa"}, {3ms, "ab"}, {30ms, "ab"}}) {
    const Duration delay = trial.first;
    on_hosts(trial.second, settings, [&](Communicator& group) {
      const std::jthread aborter([&] {
        std::this_thread::sleep_for(delay);
        group.abort();
      });
      const auto reduce_forever = [&] {
        while (true) {
          std::vector<int32_t> values(1 << 19);
          group.run(all_reduce(values));
        }
      };
      EXPECT_THAT(reduce_forever, ThrowsMessage<Fault>(HasSubstr("aborted the group")));
    });
  }
}

TEST(Faults, ClosingCancelsAReceive) {
  in_group(1, {}, [](Communicator& group) {
    std::vector<int32_t> values(1);
    const RequestPtr request =
        group.start(call_of(Collective::kRecv, Dtype::kInt32, {}, {span_of(values)}));
    group.close(kTimeout);
    EXPECT_TRUE(request->is_done() && request->error);
  });
}

TEST(Faults, AMessageOfAnotherSizeIsNotReceived) {
  for (const bool is_unexpected : {false, true}) {
    in_group(1, {}, [&](Communicator& group) {
      std::vector<int32_t> sent(5, 1);
      std::vector<int32_t> received(4, 0);
      group.run(call_of(Collective::kSend, Dtype::kInt32, {span_of(sent)}, {}));
      if (is_unexpected) {
        for (Call other : {call_of(Collective::kSend, Dtype::kInt32, {{}}, {}),
                           call_of(Collective::kRecv, Dtype::kInt32, {}, {{}})}) {
          other.tag = 1;
          group.run(other);
        }
      }
      expect_fault(group, call_of(Collective::kRecv, Dtype::kInt32, {}, {span_of(received)}),
                   "tag 0 of 5 int32");
      EXPECT_THAT(received, ::testing::Each(0));
    });
  }
}

TEST(Faults, AnUnexpectedMessageThatIsTooLargeIsRefused) {
  const size_t bytes = CpuMessages::kUnexpectedLimit + 1;
  void* zeroes = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(zeroes, MAP_FAILED);
  in_group(1, {}, [&](Communicator& group) {
    group.start(
        call_of(Collective::kSend, Dtype::kUint8, {{static_cast<std::byte*>(zeroes), bytes}}, {}));
    Call other = call_of(Collective::kRecv, Dtype::kUint8, {}, {{}});
    other.tag = 1;
    expect_fault(group, other, "at most 1024 MiB can be set aside");
  });
  munmap(zeroes, bytes);
}

TEST(Faults, ARefusedCallLeavesTheGroupUsable) {
  in_group(2, {}, [](Communicator& group) {
    std::vector<int32_t> values{21};
    if (group.members().rank == 0) {
      Call far_root = call_of(Collective::kBroadcast, Dtype::kInt32, {}, {span_of(values)});
      far_root.root = int64_t{1} << 32;
      EXPECT_THAT([&] { group.run(far_root); }, ThrowsMessage<UsageError>(HasSubstr("root")));
    }
    group.run(all_reduce(values));
    EXPECT_EQ(values[0], 42);
  });
}

}  // namespace
}  // namespace mycoll::test
