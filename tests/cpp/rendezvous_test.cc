#include "net/rendezvous.h"

#include "threads.h"

namespace mycoll::test {
namespace {

TEST(Rendezvous, NamesEveryMissingRank) {
  MemoryStore store;
  const Mailbox mailbox(1, 3);
  EXPECT_THAT([&] { exchange_cards(store, {1, 3, {0, 4, 6}}, mailbox.address(), "", 10ms); },
              ThrowsMessage<Fault>(HasSubstr("rank 0, rank 2 (global rank 6) did not join")));
}

void expect_refusal(const std::string& card, const std::string& text) {
  MemoryStore store;
  store.set("mycoll/card/1", card);
  const Mailbox mailbox(0, 2);
  EXPECT_THAT([&] { exchange_cards(store, {0, 2, {}}, mailbox.address(), "", 10ms); },
              ThrowsMessage<Fault>(HasSubstr(text)));
}

TEST(Rendezvous, RefusesAnotherWireVersion) {
  expect_refusal("mycoll 999 in a format yet to come", "rank 1 speaks wire version 999");
}

TEST(Rendezvous, RefusesAnotherHost) {
  expect_refusal(concat("mycoll ", kWireVersion, " 1 2 elsewhere 2"), "rank 1 is on another host");
}

TEST(Rendezvous, WaitsOutTheCardOfAFailedStart) {
  MemoryStore store;
  EXPECT_THROW(Communicator(store, {{1, 2, {}}, 1ms, {}, nullptr}), Fault);
  on_threads(2, [&](const Roster& roster) {
    std::this_thread::sleep_for(roster.rank * 30ms);
    Communicator group(store, {roster, kPatience, {}, nullptr});
    std::vector<int32_t> values{1};
    group.run(all_reduce(values));
    EXPECT_EQ(values[0], 2);
  });
}

TEST(Mailbox, DropsLettersWithoutItsSecret) {
  Mailbox receiver(0, 2);
  Mailbox sender(1, 2);
  const MailboxAddress guess{receiver.address().name, receiver.address().secret + 1};
  sender.send(guess, Topic::kHello, {0, true, "stray", {}}, {});
  sender.send(receiver.address(), Topic::kHello, {0, true, "real", {}}, {});
  EXPECT_EQ(receiver.receive(Topic::kHello, 1s).value_or(Letter{}).text, "real");
  EXPECT_FALSE(receiver.receive(Topic::kHello, 0s));
}

}  // namespace
}  // namespace mycoll::test
