#include "net/traffic_meter.h"

#include <gtest/gtest.h>

namespace mycoll {
namespace {

// A meter that calls 1,000 MB/s fast, with a clock of its own.
struct MeteredNetwork {
  // Delivers `mebibytes` at `rate` MB/s in all, over connections that are busy at the same time.
  void carry(int mebibytes, double rate, int connections = 1) {
    const Clock::time_point start = now;
    for (int sent = 0; sent < mebibytes; ++sent) {
      now += Duration(static_cast<int64_t>(1e3 * (1 << 20) / rate));
      for (int at = 0; at < connections; ++at) meter.observe((1 << 20) / connections, start, now);
    }
  }

  TrafficMeter meter{1000};
  Clock::time_point now = Clock::now();
};

TEST(TrafficMeter, FollowsTheRateThatTheNetworkCarries) {
  MeteredNetwork network;
  EXPECT_TRUE(network.meter.is_slow());
  network.carry(8, 1100);
  EXPECT_FALSE(network.meter.is_slow());
  network.carry(16, 900);
  EXPECT_TRUE(network.meter.is_slow());
}

TEST(TrafficMeter, CountsNeitherPausesNorOverlappingWaits) {
  MeteredNetwork network;
  for (int call = 0; call < 20; ++call) {
    network.now += std::chrono::seconds(1);
    network.carry(2, 1100, 4);
  }
  EXPECT_FALSE(network.meter.is_slow());
}

TEST(TrafficMeter, IgnoresOneLateReceiverButLearnsOfASlowNetworkSoon) {
  MeteredNetwork network;
  network.carry(8, 5000);
  network.carry(1, 1);
  EXPECT_FALSE(network.meter.is_slow());
  network.carry(8, 5000);
  network.carry(6, 125);
  EXPECT_TRUE(network.meter.is_slow());
}

}  // namespace
}  // namespace mycoll
