// Hosts without a switch: the order of their ring, and connections that pass through other ranks.

#include "engine/executor_profiles.h"
#include "net/control/network.h"
#include "sched/checker.h"
#include "sched/scheduler.h"
#include "support/sockets.h"

namespace mycoll::test {
namespace {

using ::testing::ElementsAre;

std::optional<Cabling> cabling_with(int hosts, const std::vector<std::pair<int, int>>& cables) {
  std::vector<Cabling::HostSet> neighbours(hosts);
  for (const auto& [a, b] : cables) neighbours[a][b] = neighbours[b][a] = true;
  return Cabling::from(neighbours);
}

// NOLINTBEGIN(bugprone-unchecked-optional-access): value() throws, which fails the test.
TEST(Cabling, FindsTheRingOrElseWalksTheCables) {
  const Cabling ring = cabling_with(5, {{0, 1}, {0, 2}, {1, 2}, {1, 4}, {4, 3}, {3, 2}}).value();
  EXPECT_THAT(ring.ring(), ElementsAre(0, 1, 4, 3, 2));
  EXPECT_THAT(ring.hosts_between(0, 3), ElementsAre(2));
  const Cabling line = cabling_with(5, {{1, 3}, {3, 0}, {0, 4}, {4, 2}}).value();
  EXPECT_THAT(line.ring(), ElementsAre(0, 3, 1, 4, 2));
  EXPECT_THAT(line.hosts_between(2, 1), ElementsAre(4, 0, 3));
}
// NOLINTEND(bugprone-unchecked-optional-access)

TEST(Cabling, IsNoneForAFullMeshOrForRacksBehindARouter) {
  EXPECT_FALSE(cabling_with(3, {{0, 1}, {1, 2}, {2, 0}}));
  EXPECT_FALSE(cabling_with(4, {{0, 1}, {2, 3}}));
}

TEST(Cabling, ChosenPlansAreRightAndKeepToTheCables) {
  const std::vector<int> labels{0, 1, 2, 3, 4, 0, 1, 2, 2};
  const std::vector<int> order{0, 3, 1, 4, 2};
  const auto place_of = [&](int rank) {
    return std::ranges::find(order, labels[rank]) - order.begin();
  };
  const Hosts cabled = Hosts(labels).cabled_in(order);
  for (const Hosts& hosts : {cabled, cabled.split()}) {
    Scheduler scheduler(cpu_caps({}, hosts), GroupTopology(hosts));
    for (const Collective collective :
         {Collective::kAllReduce, Collective::kReduce, Collective::kBroadcast,
          Collective::kAllGather, Collective::kReduceScatter}) {
      for (const uint64_t bytes : {4U, 64U << 20}) {
        const CallShape shape{collective, Dtype::kFloat32, bytes};
        const std::vector<Plan> plans = make_all_plans(
            request_for(shape, scheduler.choose(shape).algorithm, scheduler.topology()));
        EXPECT_EQ(find_flaw(collective, 0, plans), std::nullopt);
        for (int rank = 0; rank < hosts.ranks(); ++rank) {
          for (const Operand& operand : plans[rank].operands) {
            if (operand.kind != OperandKind::kPeer) continue;
            EXPECT_THAT(std::abs(place_of(rank) - place_of(operand.index)),
                        ::testing::AnyOf(0, 1, 4));
          }
        }
      }
    }
  }
}

// A rank on each host of a line. Cable k, between hosts k and k + 1, is the subnet 127.1.k.0/24.
class HostsInALine {
 public:
  static constexpr Secret kLineSecret{5, 6};

  explicit HostsInALine(int hosts) {
    std::vector<std::string> listings;
    for (int host = 0; host < hosts; ++host) {
      std::vector<Interface> nics;
      if (host > 0)
        nics.push_back({"previous", address(concat("127.1.", host - 1, ".2:0")), 24, true});
      if (host + 1 < hosts)
        nics.push_back({"next", address(concat("127.1.", host, ".1:0")), 24, true});
      ranks.push_back(
          std::make_shared<Network>(Credentials{kLineSecret, host, hosts}, nics, Log()));
      listings.push_back(ranks.back()->listing());
    }
    for (int host = 0; host < hosts; ++host) {
      ranks[host]->set_directory(
          Directory::make({kLineSecret, host, hosts}, Hosts::one_each(hosts), listings, {}));
      ranks[host]->open({[](int, std::string_view) {}, [] {}});
    }
  }
  ~HostsInALine() {
    for (const auto& rank : ranks) rank->close();
  }
  HostsInALine(const HostsInALine&) = delete;
  HostsInALine& operator=(const HostsInALine&) = delete;

  // The route from the first host to the last through all the others.
  [[nodiscard]] Route forwarded_route() const {
    const int last = static_cast<int>(ranks.size()) - 1;
    for (const Route& route : ranks[0]->directory().routes_for({last, Topic::kCpuLinks})) {
      if (!route.hops.empty()) return route;
    }
    throw Error("there is no forwarded route");
  }

  // Connects as the first rank to the last. Empty if that fails.
  [[nodiscard]] std::optional<Socket> connect(const Route& route,
                                              Topic topic = Topic::kCpuLinks) const {
    const int hosts = static_cast<int>(ranks.size());
    Epoll epoll;
    ConnectAttempt attempt({kLineSecret, 0, hosts}, {hosts - 1, topic}, {route});
    ConnectAttempt::Outcome outcome{};
    eventually([&] {
      epoll.refresh();
      return (outcome = attempt.advance(epoll)) != ConnectAttempt::Outcome::kPending;
    });
    if (outcome != ConnectAttempt::Outcome::kConnected) return std::nullopt;
    return attempt.release();
  }

  std::vector<std::shared_ptr<Network>> ranks;
};

TEST(Forwarding, CarriesBothStreamsToTheirEndsEvenAfterTheForwardersHaveLeft) {
  const HostsInALine line(4);
  ASSERT_EQ(line.forwarded_route().hops.size(), 2U);
  const std::optional<Socket> control = line.connect(line.forwarded_route(), Topic::kControl);
  for (const int forwarder : {1, 2}) line.ranks[forwarder]->close();
  const Socket first = line.connect(line.forwarded_route()).value_or(Socket());
  const Socket last =
      eventually([&] { return line.ranks[3]->take({0, Topic::kCpuLinks}); }).value_or(Socket());
  EXPECT_TRUE(line.ranks[3]->is_forwarded({0, Topic::kCpuLinks}));

  std::mt19937 random(6);
  for (const auto& [from, to] : {std::pair(&first, &last), std::pair(&last, &first)}) {
    const std::string stream = garbage(random, 300'000);
    const std::jthread sender([&] {
      send_all(*from, stream);
      from->stop_sending();
    });
    EXPECT_TRUE(rest_of(*to) == stream);
  }
}

TEST(Forwarding, ARankThatResetsItsConnectionAndListensNoMoreHasExited) {
  const HostsInALine line(4);
  std::optional<Socket> control = line.connect(line.forwarded_route(), Topic::kControl);
  if (!control) FAIL();
  line.ranks[0]->close();
  control->reset_on_close(true);
  control.reset();
  EXPECT_TRUE(eventually([&] { return line.ranks[3]->ending_of(0); }));
  line.ranks[1]->wait_while_forwarding(Clock::time_point::max());
}

TEST(Forwarding, LeadsOnlyToTheGroupsHostsAndOnlyWithTheSecret) {
  const HostsInALine line(3);
  const Socket outsider = Socket::listen(address("127.2.0.1:0"));
  Route route = line.forwarded_route();
  route.address = outsider.own_address();
  EXPECT_FALSE(line.connect(route));
  EXPECT_FALSE(outsider.accept());

  route = line.forwarded_route();
  ++route.hops[0].credentials.secret[0];
  EXPECT_FALSE(line.connect(route));
}

}  // namespace
}  // namespace mycoll::test
