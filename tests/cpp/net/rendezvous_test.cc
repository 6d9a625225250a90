#include "net/bootstrap/rendezvous.h"

#include <latch>
#include <random>

#include "net/local/ipc_socket.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

void expect_failure(Store& store, const GroupRanks& members, Duration timeout,
                    const std::string& text, const std::string& settings = "A=1 B=2") {
  EXPECT_THAT([&] { Rendezvous(store, members, settings, timeout).all_gather("entry"); },
              ThrowsMessage<Fault>(HasSubstr(text)));
}

void expect_rendezvous(Store& store, int late_rank) {
  on_threads(3, [&](const GroupRanks& members) {
    if (members.rank == late_rank) std::this_thread::sleep_for(10ms);
    Communicator group(store, {members, kTimeout, {}});
    std::vector<int32_t> values{1};
    group.run(all_reduce(values));
    EXPECT_EQ(values[0], 3);
  });
}

TEST(Rendezvous, NamesEveryMissingRank) {
  MemoryStore store;
  expect_failure(store, {1, 3, {0, 4, 6}}, 10ms, "ranks 0, 2 (global ranks 0, 6) did not join");
  on_threads(2, [&](const GroupRanks& members) {
    expect_failure(store, {members.rank, 4, {}}, 500ms + members.rank * 60s,
                   "ranks 2-3 did not join the group within 0.5 s");
  });
}

TEST(Rendezvous, SaysWhyARankThatGaveUpEarlierIsMissing) {
  MemoryStore store;
  store.append(Rendezvous::kFailuresKey, "1 an older reason\n1 no disk\n0 not missing\n");
  expect_failure(store, {0, 2, {}}, 1ms, "within 0.001 s; rank 1 last failed with: no disk");
}

TEST(Rendezvous, EveryRankHearsOfADifferenceInSettingsOrSize) {
  MemoryStore store;
  on_threads(3, [&](const GroupRanks& members) {
    expect_failure(store, members, kTimeout, "rank 2 has B=3 and rank 0 B=2",
                   members.rank == 2 ? "A=1 B=3" : "A=1 B=2");
  });
  on_threads(2, [&](const GroupRanks& members) {
    expect_failure(store, {members.rank, 2 + members.rank, {}}, kTimeout, "rank 1 expects 3 ranks");
  });
}

// Waits for rank 0's announcement, and appends a join request that names its epoch.
void post_request(Store& store, int version, const std::string& rest) {
  std::string announcement;
  while ((announcement = store.peek("mycoll/board")).empty()) std::this_thread::yield();
  store.append("mycoll/cards",
               concat(version, ' ', announcement.substr(0, announcement.find(' ')), rest, '\n'));
}

TEST(Rendezvous, RefusesAnotherWireVersion) {
  MemoryStore store;
  const std::jthread future([&] { post_request(store, 999, " 1 1 in a format yet to come"); });
  expect_failure(store, {0, 2, {}}, kTimeout, "rank 1 speaks wire version 999");
}

TEST(Rendezvous, IgnoresWhatFailedAndFinishedGroupsLeftInTheStore) {
  MemoryStore store;
  for (const int rank : {0, 1}) {
    expect_failure(store, {rank, 3, {}}, 1ms, "did not join");
    expect_rendezvous(store, 0);
    expect_rendezvous(store, 2);
  }
  store.set("mycoll/board", "7 8 9 0 ");  // Rank 0 was killed while it waited.
  expect_rendezvous(store, 0);
}

TEST(Rendezvous, IgnoresGarbageInTheStore) {
  std::mt19937 random(6);
  const auto garbage = [&] {
    constexpr std::string_view kLetters = "0123456789  \t\n-x";
    std::string text(random() % 60, 0);
    for (char& letter : text) letter = kLetters[random() % kLetters.size()];
    return text + '\n';
  };
  for (int trial = 0; trial < 60; ++trial) {
    MemoryStore store;
    for (const char* key : {"mycoll/board", "mycoll/cards", "mycoll/table"})
      store.set(key, garbage());
    on_threads(2, [&](const GroupRanks& members) {
      if (members.rank == trial % 2) std::this_thread::sleep_for(500us);
      if (members.rank == 1) store.append("mycoll/cards", garbage());
      EXPECT_THAT(Rendezvous(store, members, "", kTimeout).all_gather(concat("r", members.rank)),
                  ::testing::ElementsAre("r0", "r1"));
    });
  }
}

TEST(Rendezvous, ARankThatDiesWhileWaitingIsNotAwaitedAsAnotherHost) {
  MemoryStore store;
  const Duration never = 1h;
  const std::jthread leader([&] {
    EXPECT_THAT([&] { Communicator(store, {{0, 3, {}}, never, {}}); },
                ThrowsMessage<Fault>(HasSubstr("rank 1 did not join the group within 5 s")));
  });
  while (store.peek("mycoll/board").empty()) std::this_thread::yield();
  EXPECT_THROW(Communicator(store, {{1, 3, {}}, 1ms, {}}), Fault);
  EXPECT_THROW(Communicator(store, {{2, 3, {}}, never, {}}), Fault);
}

TEST(Rendezvous, OneRanksNetworkErrorIsToldToAll) {
  MemoryStore store;
  on_threads(3, [&](const GroupRanks& members) {
    Settings settings = only("tcp");
    if (members.rank == 2) {
      settings.network.interfaces =
          NameFilter::parse("IFNAME==none", "=none", false).value_or(NameFilter());
    }
    EXPECT_THAT([&] { Communicator(store, {members, kTimeout, settings, {}}); },
                ThrowsMessage<Fault>(HasSubstr("rank 2: IFNAME==none matches none of the")));
  });
}

// One rank's view of a store. Repeated reads of a key count once, since their number depends on how
// long the rank waits.
class CountingStore final : public Store {
 public:
  explicit CountingStore(Store& inner) : inner_(inner) {}
  void set(const std::string& key, const std::string& value) override {
    ++writes;
    inner_.set(key, value);
  }
  void append(const std::string& key, const std::string& value) override {
    ++writes;
    inner_.append(key, value);
  }
  std::string peek(const std::string& key) override {
    keys_read.insert(key);
    return inner_.peek(key);
  }
  std::string host() override { return ""; }

  int writes = 0;
  std::set<std::string> keys_read;

 private:
  Store& inner_;
};

TEST(Rendezvous, TheStoreServesTablesToOnlyAFewRanks) {
  MemoryStore shared;
  on_threads(TableTree::kFanOut + 3, [&](const GroupRanks& members) {
    CountingStore store(shared);
    const Communicator group(store, {members, kTimeout, only("tcp"), {}});
    EXPECT_LE(store.writes, members.rank == 0 ? 8 : 4);
    EXPECT_LE(store.keys_read.size(), 2U);
    EXPECT_EQ(store.keys_read.contains("mycoll/table"),
              members.rank > 0 && members.rank < TableTree::kFanOut);
  });
}

TEST(TableTree, PassesTablesDownSeveralLevelsAndDoesWithoutAMirrorThatEnds) {
  constexpr int kFanOut = TableTree::kFanOut;
  constexpr int kRanks = kFanOut * kFanOut + 1;
  const std::vector<Interface> loopback = choose_interfaces(list_interfaces(), {}, {}, true);
  MemoryStore shared;
  CountingStore store(shared);
  TableTree root(shared, {0, kRanks, {}});
  auto upper = std::make_unique<TableTree>(shared, GroupRanks{1, kRanks, {}});
  TableTree lower(store, {kFanOut, kRanks, {}});
  TableTree leaf(store, {kFanOut * kFanOut, kRanks, {}});

  root.publish("first");
  for (TableTree* rank : {upper.get(), &lower, &leaf}) {
    EXPECT_EQ(rank->try_read(7, 1), "first");
    if (rank != &leaf) {
      EXPECT_EQ(leaf.try_read(7, 1), std::nullopt);
    }
    rank->serve_on(loopback, {});
  }
  EXPECT_EQ(TableTree(store, {kFanOut + 1, kRanks, {}}).try_read(8, 1), std::nullopt);
  EXPECT_FALSE(store.keys_read.contains("mycoll/table"));

  root.publish("second");
  EXPECT_EQ(lower.try_read(7, 2), std::nullopt);
  upper.reset();
  std::optional<std::string> table;
  while (!table) table = lower.try_read(7, 2);
  EXPECT_EQ(table, "second");
  root.publish("");
  EXPECT_EQ(leaf.try_read(7, 2), "second");
}

TEST(IpcSocket, DropsMessagesWithoutItsSecret) {
  IpcSocket receiver(0, 2);
  IpcSocket sender(1, 2);
  const IpcAddress guess{receiver.address().name, receiver.address().secret + 1};
  sender.send(guess, Topic::kControl, {0, true, "stray", {}}, {});
  sender.send(receiver.address(), Topic::kControl, {0, true, "real", {}}, {});
  EXPECT_EQ(receiver.receive(Topic::kControl).value_or(IpcMessage{}).text, "real");
  EXPECT_FALSE(receiver.receive(Topic::kControl));
}

}  // namespace
}  // namespace mycoll::test
