// Who gets a connection, and what strangers and garbage can do to one.

#include "net/control/network.h"

#include <random>

#include "net/remote/negotiation.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

using ::testing::IsEmpty;

constexpr Secret kSecret{1, 2};

Address address(std::string_view text) { return Address::parse(text).value(); }  // NOLINT

template <class Poll>
auto eventually(const Poll& poll) {
  const Clock::time_point deadline = deadline_after(kTimeout);
  while (true) {
    if (auto result = poll()) return result;
    if (Clock::now() > deadline) throw Error("waited in vain");
    std::this_thread::sleep_for(200us);
  }
}

void send_all(const Socket& socket, std::string bytes) {
  eventually([&] {
    std::array piece{iovec{bytes.data(), bytes.size()}};
    return bytes.erase(0, socket.send(piece)).empty();
  });
}

// Returns all that a socket receives until the other side closes it.
std::string rest_of(const Socket& socket) {
  std::string all;
  std::array<char, 256> buffer{};
  std::array piece{iovec{buffer.data(), buffer.size()}};
  eventually([&] {
    try {
      all.append(buffer.data(), socket.receive(piece));
      return false;
    } catch (const Error&) {
      return true;
    }
  });
  return all;
}

std::string garbage(std::mt19937& random, size_t bytes) {
  std::string text(bytes, 0);
  for (char& letter : text) letter = static_cast<char>(random() % 4 == 0 ? random() : random() % 3);
  return text;
}

class Rank {
 public:
  explicit Rank(int rank, const Secret& secret = kSecret, std::string_view ip = "127.0.0.1")
      : network_(std::make_shared<Network>(
            Credentials{secret, rank, 2}, std::vector<Interface>{{"lo", address(concat(ip, ":0"))}},
            std::vector<Interface>(), Log())),
        id_{1 - rank, Topic::kCpuLinks} {
    network_->open({[](int, std::string_view) {}, [] {}});
  }
  ~Rank() { network_->close(); }
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  Network* operator->() const { return network_.get(); }
  void expect_peer_at(const std::string& listing) const {
    network_->set_directory({listing, listing});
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

// A TCP transport whose peer's socket, `far`, the test holds.
struct OpenTransport {
  static constexpr LinkLayout kLayout{kProbeBytes, 2, 2048, 0};

  Socket listener = Socket::listen(address("127.0.0.1:0"));
  Socket far = Socket::connect(listener.own_address());
  Socket near = eventually([&] { return listener.accept(); }).value_or(Socket());
  std::vector<std::byte> memory{Staging::bytes_for(kLayout), std::byte{0xee}};
  Staging staging{kLayout, memory.data(), {}};
  FlowControl flow{kLayout};
  std::unique_ptr<NetTransport> transport = make_tcp_transport({near, staging, flow});

  // Sends `bytes` to the transport, `piece` bytes at a time, and then ends the stream. Returns the
  // error with which the transport failed.
  std::string feed(const std::string& bytes, size_t piece) const {
    try {
      for (size_t at = 0; at < bytes.size(); at += piece) {
        send_all(far, bytes.substr(at, piece));
        transport->poll(true);
      }
      far.stop_sending();
      eventually([&] { return transport->poll(true) && false; });
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }
};

std::string message(uint16_t lane, uint32_t bytes, uint64_t consumed = 0) {
  return to_bytes(Frame{{7, bytes}, consumed, bytes, lane, 0}) +
         std::string(std::min(bytes, 4096U), 'x');
}

TEST(TcpTransport, ReadsFramesHoweverTheStreamIsCut) {
  for (const size_t piece : {1, 31, 33, 1000, 10'000}) {
    const OpenTransport end;
    EXPECT_EQ(end.feed(message(1, 2048) + to_bytes(Frame{}) + message(0, 0) + message(1, 5), piece),
              "closed by the other side");
    EXPECT_EQ(end.flow[0].arrived, 1U);
    EXPECT_EQ(end.flow[1].arrived, 2U);
    EXPECT_EQ(std::ranges::count(end.memory, std::byte{'x'}), 2053);
  }
}

TEST(TcpTransport, RefusesFramesBeyondItsLimits) {
  EXPECT_THAT(OpenTransport().feed(message(0, 2049), 4096),
              HasSubstr("2049 bytes for lane 0 is out of"));
  EXPECT_THAT(OpenTransport().feed(message(2, 1), 4096), HasSubstr("lane 2 is out of bounds"));
  EXPECT_THAT(OpenTransport().feed(message(0, 1, 1), 4096), HasSubstr("flow control"));
  EXPECT_THAT(OpenTransport().feed(message(0, 1) + message(0, 1) + message(0, 1), 4096),
              HasSubstr("flow control"));
}

TEST(TcpTransport, GarbageNeverLandsOutsideTheSlots) {
  std::mt19937 random(2);
  uint64_t arrivals = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string stream;
    for (int frame = 0; frame < 4; ++frame) stream += message(random() % 2, random() % 64);
    for (int flips = 0; flips < 4; ++flips)
      stream[random() % stream.size()] = garbage(random, 1)[0];
    OpenTransport end;
    EXPECT_NE(end.feed(stream + garbage(random, 3000), 1 + random() % 4000), "");
    for (uint32_t lane = 0; lane < 2; ++lane) {
      arrivals += end.flow[lane].arrived;
      std::fill_n(&end.memory[OpenTransport::kLayout.slot(lane, 0)], kSlotDepth * 2048,
                  std::byte{0xee});
    }
    ASSERT_EQ(std::ranges::count(end.memory, std::byte{0xee}), std::ssize(end.memory)) << trial;
  }
  EXPECT_GT(arrivals, 300U);
}

// If an authenticated peer sends garbage, the negotiation ends without a transport, a crash or a
// hang.
TEST(Negotiation, EndsOnGarbage) {
  std::mt19937 random(3);
  const Settings settings;
  const RdmaPorts ports = find_rdma_ports(settings);
  for (int trial = 0; trial < 40; ++trial) {
    OpenTransport end;
    std::string stream = to_bytes(uint16_t{2}) + "+1";
    for (int message = 0; message < 8; ++message) {
      const uint16_t length = random() % 2 == 0 ? 65 : random() % 80;
      stream +=
          to_bytes(length) + ("+-?"[random() % 3] + garbage(random, length)).substr(0, length);
    }
    send_all(end.far, stream.substr(trial % 2 == 0 ? 0 : 4));
    end.far.stop_sending();
    Negotiation negotiation(std::move(end.near), {end.near, end.staging, end.flow},
                            {ports.in_order({}, 0), "none", true}, settings);
    eventually([&] {
      try {
        negotiation.advance();
        return negotiation.is_over();
      } catch (const Error&) {
        return true;
      }
    });
    EXPECT_TRUE(!negotiation.is_over() || negotiation.take_transport() == nullptr) << trial;
  }
}

}  // namespace
}  // namespace mycoll::test
