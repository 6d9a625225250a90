#include <sys/mman.h>

#include <latch>

#include "engine/cpu_messages.h"
#include "threads.h"

namespace mycoll::test {
namespace {

void expect_fault(Communicator& group, const Call& call, const std::string& text) {
  EXPECT_THAT([&] { group.run(call); }, ThrowsMessage<Fault>(HasSubstr(text)));
}

TEST(Faults, EveryRankHearsOfADisagreementAndNoOutputIsTouched) {
  in_group(4, {}, [](Communicator& group) {
    std::vector<int32_t> values(group.roster().rank == 2 ? 1001 : 1000, 1);
    expect_fault(group, all_reduce(values), "rank 2 is in call 1, all_reduce(SUM) of 1001 int32");
    EXPECT_THAT(values, ::testing::Each(1));
    expect_fault(group, {}, "ranks disagree");
  });
}

TEST(Faults, ATimeoutNamesTheLateRank) {
  std::latch failed(2);
  in_group(3, {}, [&](Communicator& group) {
    if (group.roster().rank == 1) return failed.wait();
    group.set_timeout(100ms);
    expect_fault(group, {}, "timeout of 0.1 s waiting for rank 1 in call 1, barrier");
    failed.count_down();
  });
}

TEST(Faults, ARankThatLeftIsNamed) {
  in_group(2, {}, [](Communicator& group) {
    if (group.roster().rank == 0) expect_fault(group, {}, "rank 1 left the group");
  });
}

TEST(Faults, AbortEndsABlockedCall) {
  in_group(2, {}, [](Communicator& group) {
    if (group.roster().rank == 0) return expect_fault(group, {}, "rank 1 aborted the group");
    std::this_thread::sleep_for(20ms);
    group.abort();
  });
}

// The sanitizers would see a helper that outlives the call touch the freed buffer.
TEST(Faults, AFailedCallStopsItsHelpersFirst) {
  Settings settings;
  settings.tuning.cpu_lanes = 4;
  for (const Duration delay : {0ms, 1ms, 5ms}) {
    in_group(2, settings, [&](Communicator& group) {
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
    group.close(kPatience);
    EXPECT_TRUE(request->is_done() && request->error);
  });
}

TEST(Faults, AMessageOfAnotherSizeIsNotReceived) {
  for (const bool is_set_aside : {false, true}) {
    in_group(1, {}, [&](Communicator& group) {
      std::vector<int32_t> sent(5, 1);
      std::vector<int32_t> received(4, 0);
      group.run(call_of(Collective::kSend, Dtype::kInt32, {span_of(sent)}, {}));
      if (is_set_aside) {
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

TEST(Faults, AMessageTooLargeToSetAsideIsRefused) {
  const size_t bytes = CpuMessages::kSetAsideLimit + 1;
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
    if (group.roster().rank == 0) {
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
