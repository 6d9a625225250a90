// The choice of network interfaces, and the filters and addresses that go into it.

#include "net/control/interfaces.h"

#include <random>

#include "net/control/listing.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

using ::testing::ElementsAre;

NameFilter filter(std::string_view text, bool has_ports = false) {
  return NameFilter::parse(concat("FILTER=", text), text, has_ports).value_or(NameFilter());
}

TEST(NameFilter, FollowsNcclsSyntax) {
  const auto accepted = [](std::string_view text) {
    std::string names;
    for (const char* name : {"eth1", "eth10", "eth1:0", "ib0"}) {
      if (filter(text).accepts(name)) names += concat(name, ' ');
    }
    return names;
  };
  EXPECT_EQ(accepted("eth1"), "eth1 eth10 eth1:0 ");
  EXPECT_EQ(accepted(" =eth1, ib0 ,"), "eth1 ib0 ");
  EXPECT_EQ(accepted("^eth"), "ib0 ");
  EXPECT_EQ(accepted("^=eth1,eth1:0"), "eth10 ib0 ");
  EXPECT_TRUE(filter("mlx5_0:2,mlx5_1", true).accepts("mlx5_0", 2));
  EXPECT_FALSE(filter("mlx5_0:2,mlx5_1", true).accepts("mlx5_0", 1));
  EXPECT_TRUE(filter("^mlx5_0:2", true).accepts("mlx5_0", 1));
}

TEST(Parsers, WhateverTheyAcceptReadsBackTheSame) {
  const std::array<std::string_view, 14> pieces{"[", "]", ":", "::", ".",       "1",     "255",
                                                "^", "=", ",", " ",  "1.2.3.4", "[::1]", ":80"};
  std::mt19937 random(4);
  int addresses = 0;
  int filters = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string text;
    for (size_t count = random() % 6; count > 0; --count)
      text += pieces.at(random() % pieces.size());
    if (const std::optional<Address> read = Address::parse(text)) {
      const std::optional<Address> again = Address::parse(read->text());
      ASSERT_TRUE(again && again->text() == read->text()) << text;
      ++addresses;
    }
    if (const std::optional<NameFilter> read = NameFilter::parse(text, text, true)) {
      const NameFilter again = filter(NameFilter::from_nccl(text, true), true);
      ASSERT_TRUE(again.is_set() && again.accepts("1", 1) == read->accepts("1", 1)) << text;
      ++filters;
    }
  }
  EXPECT_GT(std::min(addresses, filters), 20);
}

Interface interface(const char* name, std::string_view ip) {
  return {name, Address::parse(concat(ip, ":0")).value()};  // NOLINT
}

std::string chosen(const NameFilter& wanted, const char* towards_store, bool all_here = false) {
  std::string names;
  for (const Interface& one :
       choose_interfaces({interface("lo", "127.0.0.1"), interface("docker0", "172.17.0.1"),
                          interface("six", "[2001:db8::1]"), interface("eth0", "192.0.2.1"),
                          interface("eth1", "198.51.100.1")},
                         wanted, Address::parse(towards_store), all_here)) {
    names += one.name + ' ';
  }
  return names;
}

TEST(Interfaces, TheWayToTheStoreComesFirstAndBridgesLast) {
  EXPECT_EQ(chosen({}, "198.51.100.1:9"), "eth1 eth0 six docker0 ");
  EXPECT_EQ(chosen({}, ""), "eth0 eth1 six docker0 ");
  EXPECT_EQ(chosen({}, "", true), "lo ");
  EXPECT_EQ(chosen(filter("eth0"), "198.51.100.1:9", true), "eth0 ");
  EXPECT_EQ(chosen(filter("lo"), ""), "lo ");
  EXPECT_THAT([] { chosen(filter("ib"), ""); },
              ThrowsMessage<UsageError>(HasSubstr("FILTER=ib matches none of the interfaces: lo")));
}

TEST(Interfaces, AddressesThatAreOursTooAreNotTried) {
  const Interface bridge = interface("docker0", "172.17.0.1");
  const Address far = interface("", "192.0.2.2").address;
  EXPECT_THAT(worth_trying({bridge.address, far}, {bridge}),
              ElementsAre(::testing::Property(&Address::ip, "192.0.2.2")));
  EXPECT_EQ(worth_trying({bridge.address}, {bridge}).size(), 1U);
}

TEST(Listing, KeepsSubnetsAndWhichAddressesShareANic) {
  Listing listing{interface("eth0", "192.0.2.1"), interface("docker0", "172.17.0.1"),
                  interface("eth1", "[2001:db8::1]"), interface("eth0:1", "198.51.100.1")};
  for (const int nic : {0, 2, 3})
    listing[nic] = {listing[nic].name, listing[nic].address, 24, true};
  const std::string text = "192.0.2.1:0/24/0,172.17.0.1:0,[2001:db8::1]:0/24/1,198.51.100.1:0/24/0";
  EXPECT_EQ(write_listing(listing), text);
  EXPECT_EQ(write_listing(read_listing("nonsense," + text)), text);
}

// Checks that both sides find the same pairs.
std::string pairs_between(std::string_view lower, std::string_view higher) {
  std::string ours;
  std::string theirs;
  for (const NicPair& pair : pair_nics(read_listing(lower), read_listing(higher), true))
    ours += concat(pair.ours.address.ip(), '-', pair.theirs.address.ip(), ' ');
  for (const NicPair& pair : pair_nics(read_listing(higher), read_listing(lower), false))
    theirs += concat(pair.theirs.address.ip(), '-', pair.ours.address.ip(), ' ');
  EXPECT_EQ(ours, theirs);
  return ours;
}

TEST(Listing, NicsArePairedBySubnetAndThenByLikeness) {
  EXPECT_EQ(pairs_between("10.0.0.1:1/24/0,10.0.1.1:1/24/1,[fd00::1]:1/64/1,172.17.0.1:1",
                          "[fd00::2]:1/64/0,10.0.1.2:1/24/0,10.0.0.2:1/24/1,172.17.0.2:1"),
            "10.0.0.1-10.0.0.2 10.0.1.1-10.0.1.2 ");
  EXPECT_EQ(pairs_between("10.1.0.2:1/32/0,10.2.0.2:1/32/1", "10.2.0.3:1/32/0,10.1.0.9:1/32/1"),
            "10.2.0.2-10.2.0.3 10.1.0.2-10.1.0.9 ");
  EXPECT_EQ(pairs_between("10.0.0.1:1/24/0,10.0.1.1:1/24/1", "10.0.0.1:2/24/0,10.0.1.1:2/24/1"),
            "");
}

}  // namespace
}  // namespace mycoll::test
