// Calls go on, with exact results, while connections are reset under them.

#include <latch>
#include <random>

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

TEST(Resumption, APeerCannotAskForMessagesThatAreGoneOrWereNeverSent) {
  const auto first_missing = [](int arrived) {
    FlowControl flow({kProbeBytes, 1, kSlotGranule, 0});
    flow[0].credited = 254;
    flow[0].acknowledged = 255;
    flow[0].sent = 256;
    flow.resume(std::string(1, static_cast<char>(arrived)));
    return flow[0].acknowledged;
  };
  for (const int arrived : {255, 256}) EXPECT_EQ(first_missing(arrived), arrived);
  for (const int arrived : {254, 257}) EXPECT_THROW(first_missing(arrived), Error);
  EXPECT_THROW(FlowControl({kProbeBytes, 1, kSlotGranule, 0}).resume(""), Error);
}

// The two ends of a connection with two lanes, whose frames the test carries.
struct Acknowledgements : ::testing::Test {
  static constexpr LinkLayout kLayout{kProbeBytes, 2, kSlotGranule, 0};

  Frame post_message(uint16_t lane, uint64_t call = 7) {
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

TEST_F(Acknowledgements, CoverTheOldestMessagesOfAllLanesOnce) {
  for (const uint16_t lane : {1, 0}) receiver.record(post_message(lane));
  post_message(1);
  EXPECT_TRUE(receiver.owes_acknowledgement());
  for (int reply = 0; reply < 2; ++reply) {
    sender.record(post_reply());
    EXPECT_FALSE(receiver.owes_acknowledgement());
    EXPECT_EQ(sender[0].acknowledged, 1U);
    EXPECT_EQ(sender[1].acknowledged, 1U);
    EXPECT_EQ(sender[0].credited, 0U);
  }
}

TEST_F(Acknowledgements, CannotRunAheadOfMessagesOrFallBehindCredit) {
  for (const uint16_t lane : {1, 0}) post_message(lane);
  const auto reply = [](uint64_t consumed, uint16_t arrivals) {
    return Frame{{}, consumed, 0, 0, 0, 0, arrivals};
  };
  EXPECT_THROW(sender.record(reply(0, 3)), Error);
  EXPECT_THROW(sender.record(reply(1, 1)), Error);  // That is the other lane's message.
  sender.record(reply(1, 2));
  EXPECT_THROW(sender.record(reply(1, 1)), Error);
}

TEST_F(Acknowledgements, CreditIsUrgentOnceALaneIsFull) {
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
TEST_F(Acknowledgements, CreditIsUrgentInAndJustAfterACallWithSeveralMessagesOnALane) {
  std::vector<bool> urgent;
  for (const uint64_t call : {1, 2, 2, 3, 4}) {
    receiver.record(post_message(0, call));
    ++receiver[0].consumed;
    urgent.push_back(receiver.is_credit_urgent());
    sender.record(post_reply());
  }
  EXPECT_EQ(urgent, std::vector({false, false, true, true, false}));
}

TEST_F(Acknowledgements, StartAfreshAfterABreak) {
  receiver.record(post_message(0));
  post_message(0);  // It is lost.
  sender.resume(receiver.arrivals());
  receiver.resume(sender.arrivals());
  sender.record(post_reply());
  EXPECT_EQ(sender[0].acknowledged, 1U);

  --sender[0].sent;
  receiver.record(post_message(0));
  sender.record(post_reply());
  EXPECT_EQ(sender[0].acknowledged, 2U);
}

}  // namespace
}  // namespace mycoll::test
