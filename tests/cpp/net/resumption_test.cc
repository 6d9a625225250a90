// Calls go on, with exact results, while connections are reset under them.

#include <latch>
#include <random>

#include "engine/cpu/run.h"
#include "net/remote/flow_control.h"
#include "support/resets.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

// Resets `count` of this process's connections, at random moments.
void reset_at_random(uint32_t seed, int count) {
  std::mt19937 random(seed);
  const Clock::time_point deadline = deadline_after(kTimeout);
  while (count > 0 && Clock::now() < deadline) {
    std::vector<int> numbers = open_descriptors();
    std::ranges::shuffle(numbers, random);
    if (std::ranges::any_of(numbers, reset_connection)) --count;
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 4000));
  }
  EXPECT_EQ(count, 0);
}

// A sum and a broadcast, of a random size. Returns whether any rank `goes_on`.
bool exchange(Communicator& group, std::mt19937& random, bool goes_on) {
  const int rank = group.members().rank;
  const int ranks = group.members().ranks;
  const size_t count = 2 + (random() >> (12 + random() % 20));
  const auto values_of = [&, first = static_cast<int>(random() % 1000)](int factor) {
    std::vector<int32_t> values(count);
    for (size_t at = 1; at < count; ++at) values[at] = factor * (first + static_cast<int>(at));
    return values;
  };
  std::vector<int32_t> sum = values_of(rank + 1);
  sum[0] = goes_on ? 1 : 0;
  group.run(all_reduce(sum));
  goes_on = std::exchange(sum[0], 0) > 0;
  EXPECT_TRUE(sum == values_of(ranks * (ranks + 1) / 2));

  std::vector<int32_t> message = values_of(rank);
  const int root = static_cast<int>(random() % ranks);
  group.run(call_of(Collective::kBroadcast, Dtype::kInt32, {}, {span_of(message)}, root));
  EXPECT_TRUE(message == values_of(root));
  std::ranges::fill(message, 0);  // The call has ended, though its data may have to be sent again.
  return goes_on;
}

TEST(Resumption, ResultsStayExactThroughResetsAtRandomMoments) {
  Settings settings = only("tcp");
  settings.log.level = Log::kNone;
  for (const std::string hosts : {"ab", "abcde"}) {
    std::atomic<bool> is_resetting = true;
    std::atomic<uint64_t> outages = 0;
    std::latch have_counted(std::ssize(hosts));
    on_hosts(hosts, settings, [&](Communicator& group) {
      std::jthread resetter;
      if (group.members().rank == 0) {
        resetter = std::jthread([&] {
          reset_at_random(hosts.size(), 300);
          is_resetting = false;
        });
      }
      for (std::mt19937 random(1); exchange(group, random, is_resetting);) {
      }
      outages += group.stats().outages;
      have_counted.arrive_and_wait();
    });
    EXPECT_GT(outages, 0);
  }
}

// One of two ranks, which runs a call's single pass step by step.
struct SteppedRank {
  SteppedRank(Store& store, const GroupRanks& members)
      : context(store, members, settings(), kTimeout),
        links(context, make_shm_transport()),
        lane(context.health(), links, CpuLinks::kFirstCollectiveLane),
        link(lane[1 - members.rank]),
        planner(members.rank, links.scheduler()) {
    poll_until([&] { return link.can_send(); });
  }

  static Settings settings() {
    Settings settings = only("tcp");
    settings.algorithm = Algorithm::kOneShot;
    settings.log.level = Log::kNone;
    return settings;
  }

  void poll_until(const std::function<bool()>& is_met) {
    const Clock::time_point deadline = deadline_after(kTimeout);
    while (!is_met()) {
      if (Clock::now() > deadline) throw Error("waited in vain");
      links.poll_connections();
    }
  }

  void finish(CpuRun& run) {
    poll_until([&] { return run.advance(lane) && run.is_done(); });
  }

  GroupContext context;
  CpuLinks links;
  CpuLane lane;
  Link& link;
  Planner planner;
};

TEST(Resumption, ASumThatHasOverwrittenALostInputGoesInItsPlace) {
  MemoryStore store;
  on_threads(2, [&](const GroupRanks& members) {
    SteppedRank self(store, members);
    std::vector<int32_t> values(1000, 3 + members.rank);
    CpuRun run(self.planner.prepare(all_reduce(values), 1));
    if (members.rank == 0) {
      self.poll_until([&] { return self.link.has_arrived(); });
      EXPECT_GT(std::ranges::count_if(open_descriptors(), reset_connection), 0);
    } else {
      run.advance(self.lane);
      self.poll_until([&] { return self.link.has_arrived(); });
      EXPECT_TRUE(self.link.is_incoming_result());
    }
    self.finish(run);
    EXPECT_THAT(values, ::testing::Each(7));
    self.poll_until([&] { return self.links.shut_down(); });
  });
}

TEST(Resumption, AResultIsRefusedByAStepThatNeedsAnInput) {
  MemoryStore store;
  std::latch connected(2);
  on_threads(2, [&](const GroupRanks& members) {
    SteppedRank self(store, members);
    connected.count_down();
    self.poll_until([&] { return connected.try_wait(); });
    std::vector<int32_t> values(1000);
    const Span span = span_of(values);
    const Job job =
        self.planner.prepare(call_of(Collective::kBroadcast, Dtype::kInt32, {}, {span}), 1);
    if (members.rank == 0) {
      std::ignore = std::ranges::count_if(open_descriptors(), reset_connection);
      self.link.lend(job.signature.for_part(span.bytes), {span.data, span.bytes});
      self.link.replace_by_result({span.data, span.bytes});
      return self.poll_until([&] { return self.context.health().has_failed(); });
    }
    CpuRun run(job);
    EXPECT_THAT([&] { self.finish(run); },
                ThrowsMessage<Fault>(HasSubstr("rank 0 sent a result where none is due")));
  });
}

TEST(Resumption, APeerCannotAskForMessagesThatAreGoneOrWereNeverSent) {
  FlowControl flow({kProbeBytes, 1, kSlotGranule, 0});
  flow[0].credited = 255;
  flow[0].sent = 257;
  const auto first_missing = [&](int arrived) {
    return flow.first_missing(0, std::string(1, static_cast<char>(arrived)));
  };
  for (const int arrived : {255, 256, 257}) EXPECT_EQ(first_missing(arrived), arrived);
  for (const int arrived : {254, 258}) EXPECT_THROW(first_missing(arrived), Error);
  EXPECT_THROW(std::ignore = flow.first_missing(0, ""), Error);
}

// The two ends of a connection with two lanes, whose frames the test carries.
struct Credit : ::testing::Test {
  static constexpr LinkLayout kLayout{kProbeBytes, 2, kSlotGranule, 0};

  Frame post_message(uint16_t lane, uint64_t call) {
    Frame frame{{call, 0}, 0, 0, lane, 0};
    ++sender[lane].sent;
    sender.stamp(frame);
    return frame;
  }
  Frame post_reply() {
    Frame frame{};
    receiver.stamp(frame);
    return frame;
  }

  FlowControl sender{kLayout};
  FlowControl receiver{kLayout};
};

TEST_F(Credit, IsUrgentOnceALaneIsFull) {
  for (const uint16_t lane : {0, 1}) receiver.record(post_message(lane, 1));
  ++receiver[0].consumed;
  EXPECT_FALSE(receiver.is_credit_urgent());
  receiver.record(post_message(1, 2));
  EXPECT_FALSE(receiver.is_credit_urgent());  // That lane is full, but none has been read.
  receiver.record(post_message(0, 3));
  EXPECT_TRUE(receiver.is_credit_urgent());
  post_reply();
  EXPECT_FALSE(receiver.is_credit_urgent());
}

// Otherwise a ring's third hop would wait for the credit that its second one sets off.
TEST_F(Credit, IsUrgentInAndJustAfterACallWithSeveralMessagesOnALane) {
  std::vector<bool> urgent;
  for (const uint64_t call : {1, 2, 2, 3, 4}) {
    receiver.record(post_message(0, call));
    ++receiver[0].consumed;
    urgent.push_back(receiver.is_credit_urgent());
    sender.record(post_reply());
  }
  EXPECT_EQ(urgent, std::vector({false, false, true, true, false}));
}

}  // namespace
}  // namespace mycoll::test
