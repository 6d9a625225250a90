#include "net/bootstrap/rendezvous.h"

#include <latch>
#include <random>

#include "net/local/ipc_socket.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

void expect_failure(Store& store, const Roster& roster, Duration timeout, const std::string& text,
                    const std::string& settings = "A=1 B=2") {
  EXPECT_THAT([&] { Rendezvous(store, roster, settings, timeout).all_gather("entry"); },
              ThrowsMessage<Fault>(HasSubstr(text)));
}

void expect_meeting(Store& store, int late_rank) {
  on_threads(3, [&](const Roster& roster) {
    if (roster.rank == late_rank) std::this_thread::sleep_for(10ms);
    Communicator group(store, {roster, kPatience, {}});
    std::vector<int32_t> values{1};
    group.run(all_reduce(values));
    EXPECT_EQ(values[0], 3);
  });
}

TEST(Rendezvous, NamesEveryMissingRank) {
  MemoryStore store;
  expect_failure(store, {1, 3, {0, 4, 6}}, 10ms, "ranks 0, 2 (global ranks 0, 6) did not join");
  on_threads(2, [&](const Roster& roster) {
    expect_failure(store, {roster.rank, 4, {}}, 500ms + roster.rank * 60s,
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
  on_threads(3, [&](const Roster& roster) {
    expect_failure(store, roster, kPatience, "rank 2 has B=3 and rank 0 B=2",
                   roster.rank == 2 ? "A=1 B=3" : "A=1 B=2");
  });
  on_threads(2, [&](const Roster& roster) {
    expect_failure(store, {roster.rank, 2 + roster.rank, {}}, kPatience, "rank 1 expects 3 ranks");
  });
}

// Appends a card that names the open board's epoch.
void post_card(Store& store, int version, const std::string& rest) {
  std::string board;
  while ((board = store.peek("mycoll/board")).empty()) std::this_thread::yield();
  store.append("mycoll/cards", concat(version, ' ', board.substr(0, board.find(' ')), rest, '\n'));
}

TEST(Rendezvous, RefusesAnotherWireVersion) {
  MemoryStore store;
  const std::jthread future([&] { post_card(store, 999, " 1 1 in a format yet to come"); });
  expect_failure(store, {0, 2, {}}, kPatience, "rank 1 speaks wire version 999");
}

TEST(Rendezvous, IgnoresWhatFailedAndFinishedGroupsLeftInTheStore) {
  MemoryStore store;
  for (const int rank : {0, 1}) {
    expect_failure(store, {rank, 3, {}}, 1ms, "did not join");
    expect_meeting(store, 0);
    expect_meeting(store, 2);
  }
  store.set("mycoll/board", "7 8 9 0 ");  // Rank 0 was killed while it waited.
  expect_meeting(store, 0);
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
    on_threads(2, [&](const Roster& roster) {
      if (roster.rank == trial % 2) std::this_thread::sleep_for(500us);
      if (roster.rank == 1) store.append("mycoll/cards", garbage());
      EXPECT_THAT(Rendezvous(store, roster, "", kPatience).all_gather(concat("r", roster.rank)),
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

TEST(Rendezvous, OneRanksTroubleWithTheNetworkIsToldToAll) {
  MemoryStore store;
  on_threads(3, [&](const Roster& roster) {
    Settings settings = only("tcp");
    if (roster.rank == 2) {
      settings.network.interfaces =
          NameFilter::parse("IFNAME", "=none", false).value_or(NameFilter());
    }
    EXPECT_THAT([&] { Communicator(store, {roster, kPatience, settings, {}}); },
                ThrowsMessage<Fault>(HasSubstr("rank 2: IFNAME==none matches none of the")));
  });
}

// Polls apart, whose number goes by how long a rank waits.
TEST(Rendezvous, StoreRequestsDoNotGrowWithTheGroup) {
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

  MemoryStore shared;
  on_threads(24, [&](const Roster& roster) {
    CountingStore store(shared);
    const Communicator group(store, {roster, kPatience, only("tcp"), {}});
    EXPECT_LE(store.writes, roster.rank == 0 ? 8 : 3);
    EXPECT_LE(store.keys_read.size(), 2U);
  });
}

TEST(Mailbox, DropsLettersWithoutItsSecret) {
  Mailbox receiver(0, 2);
  Mailbox sender(1, 2);
  const MailboxAddress guess{receiver.address().name, receiver.address().secret + 1};
  sender.send(guess, Topic::kHealth, {0, true, "stray", {}}, {});
  sender.send(receiver.address(), Topic::kHealth, {0, true, "real", {}}, {});
  EXPECT_EQ(receiver.receive(Topic::kHealth, 1s).value_or(Letter{}).text, "real");
  EXPECT_FALSE(receiver.receive(Topic::kHealth, 0s));
}

}  // namespace
}  // namespace mycoll::test
