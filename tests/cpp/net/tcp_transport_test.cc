// What arrives over a connection's sockets, and what garbage can do to it.

#include "net/remote/negotiation.h"
#include "net/remote/tcp/header.h"
#include "support/sockets.h"

namespace mycoll::test {
namespace {

constexpr std::byte kUnwritten{0xee};

// The slots and the counts on which one side's transport works.
struct LinkState {
  explicit LinkState(const LinkLayout& layout)
      : memory(Staging::bytes_for(layout), kUnwritten),
        staging{layout, memory.data(), {}},
        flow(layout) {}

  std::vector<std::byte> memory;
  Staging staging;
  FlowControl flow;
};

// A TCP transport whose peer's socket, `sockets.far`, the test holds.
struct OpenTransport : LinkState {
  static constexpr LinkLayout kLayout{kProbeBytes, 2, 2048, 0};

  explicit OpenTransport(const LinkLayout& layout = kLayout) : LinkState(layout) {}

  SocketPair sockets;
  std::unique_ptr<NetTransport> transport = make_tcp_transport(
      {sockets.near, staging, flow}, {{}, [](int /*path*/) { return std::nullopt; }});

  // Sends `bytes` to the transport, `piece` bytes at a time, and then ends the stream. Returns the
  // error with which the transport failed.
  std::string feed(const std::string& bytes, size_t piece) const {
    try {
      for (size_t at = 0; at < bytes.size(); at += piece) {
        send_all(sockets.far, bytes.substr(at, piece));
        transport->poll(true);
      }
      sockets.far.stop_sending();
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
      std::fill_n(&end.memory[OpenTransport::kLayout.slot(lane, 0)], kSlotDepth * 2048, kUnwritten);
    }
    ASSERT_EQ(std::ranges::count(end.memory, kUnwritten), std::ssize(end.memory)) << trial;
  }
  EXPECT_GT(arrivals, 300U);
}

TEST(TcpTransport, RefusesPiecesThatDoNotAddUp) {
  for (const PieceSizes& pieces : {PieceSizes{1, 2}, PieceSizes{5, UINT32_MAX}, PieceSizes{}}) {
    EXPECT_THAT(OpenTransport().feed(to_bytes(Frame{{7, 4}, 0, 4, 0, 0, 1}) + to_bytes(pieces), 7),
                HasSubstr("do not add up"));
  }
}

TEST(TcpTransport, PartOfAFrameIsProgress) {
  constexpr uint32_t kBytes = 16 << 20;  // More than a socket takes in before it is read.
  constexpr LinkLayout kLayout{kProbeBytes, 1, kBytes, 0};
  const OpenTransport end(kLayout);
  const auto& sender = end.transport;

  const uint64_t ticket = sender->post({{7, kBytes}, 0, kBytes, 0, 0}, kLayout.slot(0, 0), nullptr);
  eventually([&] { return sender->check_delivery().progress > 0; });
  EXPECT_LT(sender->check_delivery().ticket, ticket);

  std::vector<char> buffer(kBytes);
  std::array piece{iovec{buffer.data(), buffer.size()}};
  eventually([&] {
    while (sender->poll(false) || end.sockets.far.receive(piece) > 0) continue;
    return sender->check_delivery().ticket == ticket;
  });
  EXPECT_EQ(sender->check_delivery().progress, sizeof(Frame) + kBytes);
}

// One side of a connection whose further paths are connected only when the test says so.
struct MultipathEnd : LinkState {
  static constexpr LinkLayout kLayout{kProbeBytes, 4, 256 << 10, 0};

  explicit MultipathEnd(const Socket& main)
      : LinkState(kLayout),
        transport(make_tcp_transport({main, staging, flow},
                                     {{2, 5}, [this](int path) {
                                        auto found = connected.extract(path);
                                        return found ? std::optional(std::move(found.mapped()))
                                                     : std::nullopt;
                                      }})) {}

  std::map<int, Socket> connected;
  std::unique_ptr<NetTransport> transport;
};

TEST(TcpTransport, PayloadsThatAreSplitAmongPathsArriveWholeAndInOrder) {
  constexpr LinkLayout kLayout = MultipathEnd::kLayout;
  std::mt19937 random(5);
  for (int trial = 0; trial < 10; ++trial) {
    const SocketPair main;
    std::array<SocketPair, 2> further;
    MultipathEnd sender(main.near);
    MultipathEnd receiver(main.far);
    sender.connected[2] = std::move(further[0].near);
    sender.connected[5] = std::move(further[1].near);

    std::vector<std::string> payloads;
    uint64_t ticket = 0;
    for (uint16_t message = 0; message < kLayout.lanes * kSlotDepth; ++message) {
      const uint32_t bytes =
          message == 0 ? kLayout.slot_bytes : random() % (kLayout.slot_bytes >> random() % 8);
      std::string source(bytes, static_cast<char>(message));
      for (size_t at = 0; at < bytes; at += 97) source[at] = static_cast<char>(random());
      payloads.push_back(source);
      const uint16_t lane = message % kLayout.lanes;
      ticket = sender.transport->post({{7, bytes}, 0, bytes, lane, 0},
                                      kLayout.slot(lane, message / kLayout.lanes),
                                      reinterpret_cast<const std::byte*>(source.data()));
    }
    for (int poll = 0; poll < 10; ++poll) receiver.transport->poll(true);
    EXPECT_EQ(receiver.flow[0].arrived + receiver.flow[1].arrived, 0U);

    receiver.connected[2] = std::move(further[0].far);
    receiver.connected[5] = std::move(further[1].far);
    eventually([&] {
      while (sender.transport->poll(true) || receiver.transport->poll(true)) continue;
      return receiver.flow[kLayout.lanes - 1].arrived == kSlotDepth &&
             sender.transport->check_delivery().ticket == ticket;
    });
    EXPECT_TRUE(sender.transport->has_dispatched(ticket));
    for (uint32_t message = 0; message < payloads.size(); ++message) {
      const std::byte* slot =
          &receiver.memory[kLayout.slot(message % kLayout.lanes, message / kLayout.lanes)];
      EXPECT_EQ(std::memcmp(slot, payloads[message].data(), payloads[message].size()), 0)
          << trial << ' ' << message;
    }
  }
}

// If an authenticated peer sends garbage, the negotiation ends without a transport, a crash or a
// hang.
TEST(Negotiation, EndsOnGarbage) {
  std::mt19937 random(3);
  const Settings settings;
  const RdmaPorts ports = find_rdma_ports(settings);
  for (int trial = 0; trial < 40; ++trial) {
    OpenTransport end;
    std::string stream = to_bytes(uint16_t{1}) + "a" + to_bytes(uint16_t{3}) + "+*1";
    for (int message = 0; message < 8; ++message) {
      const uint16_t length = random() % 2 == 0 ? 73 : random() % 80;
      stream +=
          to_bytes(length) + ("+-?"[random() % 3] + garbage(random, length)).substr(0, length);
    }
    send_all(end.sockets.far, stream.substr(trial % 2 == 0 ? 0 : 8));
    end.sockets.far.stop_sending();
    Negotiation negotiation(std::move(end.sockets.near), {end.sockets.near, end.staging, end.flow},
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
