// Who gets a connection, and what strangers can do to a listener.

#include "net/control/network.h"

#include <random>

#include "support/sockets.h"

namespace mycoll::test {
namespace {

using ::testing::IsEmpty;

constexpr Secret kSecret{1, 2};

class Rank {
 public:
  explicit Rank(int rank, const Secret& secret = kSecret, std::string_view ip = "127.0.0.1")
      : network_(std::make_shared<Network>(
            Credentials{secret, rank, 2}, std::vector<Interface>{{"lo", address(concat(ip, ":0"))}},
            Log())),
        id_{1 - rank, Topic::kCpuLinks} {
    network_->open({[](int, std::string_view) {}, [] {}});
  }
  ~Rank() { network_->close(); }
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  Network* operator->() const { return network_.get(); }
  void expect_peer_at(const std::string& listing) const {
    network_->set_directory(
        Directory::make({{}, 1 - id_.peer, 2}, Hosts::one_each(2), {listing, listing}, {}));
  }
  [[nodiscard]] std::optional<Socket> take() const { return network_->take(id_); }

 private:
  std::shared_ptr<Network> network_;
  ConnectionId id_;
};

// Has `a` and `b` connect to each other at once, and checks that they get the two ends of one
// connection. `decoys` are addresses listed before the peer's real one.
void expect_to_connect(const Rank& a, const Rank& b, const std::string& decoys = "") {
  a.expect_peer_at(decoys + b->listing());
  b.expect_peer_at(decoys + a->listing());
  std::optional<Socket> ours = a.take();
  std::optional<Socket> theirs = b.take();
  if (!ours) ours = eventually([&] { return a.take(); });
  if (!theirs) theirs = eventually([&] { return b.take(); });
  if (!ours || !theirs) FAIL();
  send_all(*ours, "hello");
  ours->stop_sending();
  EXPECT_EQ(rest_of(*theirs), "hello");
}

TEST(Secret, HashesAsSipHashDoes) {
  std::array<std::byte, 15> message{};  // The example in the algorithm's specification.
  for (size_t at = 0; at < message.size(); ++at) message.at(at) = static_cast<std::byte>(at);
  EXPECT_EQ(keyed_hash({0x0706050403020100, 0x0f0e0d0c0b0a0908}, message), 0xa129ca6149be45e5);
}

TEST(Network, SimultaneousConnectsLeaveOneConnection) {
  for (int trial = 0; trial < 30; ++trial) expect_to_connect(Rank(trial % 2), Rank(1 - trial % 2));
}

TEST(Network, SpeaksIpv6) {
  const auto is_v6_loopback = [](const Interface& one) { return one.address.ip() == "::1"; };
  if (std::ranges::none_of(list_interfaces(), is_v6_loopback)) GTEST_SKIP() << "IPv6 is off";
  expect_to_connect(Rank(0, kSecret, "[::1]"), Rank(1, kSecret, "[::1]"));
}

TEST(Network, GetsPastAddressesThatAreSilentOrBelongToAnotherJob) {
  const Socket silent = Socket::listen(address("127.0.0.2:0"));
  const Rank other_job(1, {3, 4}, "127.0.0.3");
  expect_to_connect(Rank(0), Rank(1),
                    concat(silent.own_address().text(), ',', other_job->listing(), ','));
  EXPECT_THAT(other_job->incoming_peers(), IsEmpty());
}

TEST(Network, OneDirectionThatWorksIsEnough) {
  const Socket silent = Socket::listen(address("127.0.0.1:0"));
  for (const int walled_in : {0, 1}) {
    const Rank inside(walled_in);
    const Rank outside(1 - walled_in);
    outside.expect_peer_at(silent.own_address().text());
    inside.expect_peer_at(outside->listing());
    EXPECT_FALSE(outside.take());
    EXPECT_TRUE(eventually([&] { return inside.take(); }));
    EXPECT_TRUE(eventually([&] { return outside.take(); }));
  }
}

TEST(Network, ARankOfAnotherJobIsTurnedAway) {
  const Rank ours(0);
  const Rank intruder(1, {1, 3});
  intruder.expect_peer_at(ours->listing());
  eventually([&] { return intruder.take() || !intruder->loss_of(0).empty(); });
  EXPECT_THAT(intruder->loss_of(0), HasSubstr("could not be reached (" + ours->listing()));
  EXPECT_THAT(ours->incoming_peers(), IsEmpty());
  expect_to_connect(ours, Rank(1));
}

TEST(Network, ARecordedHandshakeCannotBeReplayed) {
  const Rank rank(0);
  const Socket tap = Socket::listen(address("127.0.0.1:0"));
  HandshakeClient client(Socket::connect(tap.own_address()), {kSecret, 1, 2},
                         {0, Topic::kCudaLinks});
  ControlSocket from_client(eventually([&] { return tap.accept(); }).value_or(Socket()));
  const auto next_from = [&](ControlSocket& control) {
    return eventually([&] { return control.receive(); }).value_or("");
  };

  ControlSocket first(Socket::connect(address(rank->listing())));
  const std::string hello = next_from(from_client);
  first.send(hello);
  from_client.send(next_from(first));
  eventually([&] { return client.has_reply(); });
  client.prove_itself();
  const std::string proof = next_from(from_client);

  ControlSocket replay(Socket::connect(address(rank->listing())));
  replay.send(hello);
  next_from(replay);
  replay.send(proof);
  EXPECT_EQ(rest_of(replay.socket()), "");
  first.send(proof);
  EXPECT_EQ(next_from(first), "\1");
}

TEST(Network, StrangersGetNoAnswerAndDisturbNobody) {
  const Rank rank(0);
  const Address door = address(rank->listing());
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const Socket stranger = Socket::connect(door);
    const uint16_t length = trial % 2 == 0 ? sizeof(Hello) + 8 : random();
    send_all(stranger, trial == 0 ? "GET / HTTP/1.1\r\n\r\n"
                                  : to_bytes(length) + garbage(random, random() % 80));
    stranger.stop_sending();
    ASSERT_EQ(rest_of(stranger), "") << trial;
  }
  std::vector<Socket> silent;
  while (silent.size() <= ConnectionManager::kMaxUnauthenticated)
    silent.push_back(Socket::connect(door));
  EXPECT_EQ(rest_of(silent.front()), "");
  expect_to_connect(rank, Rank(1));
}

}  // namespace
}  // namespace mycoll::test
