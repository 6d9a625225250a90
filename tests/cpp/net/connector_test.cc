#include "net/local/connector.h"

#include <latch>

#include "net/bootstrap/bootstrap.h"
#include "os/shared_memory.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

constexpr size_t kInboxBytes = 4096;

// Gives each rank's inboxes another size, so that mapping one with the wrong rank's size fails.
size_t inbox_bytes_for(const std::string& label) { return kInboxBytes + label.back(); }

enum class Defect : uint8_t { kNone, kCannotCreate, kCannotOpen, kLosesWrites };

class DefectiveTransport final : public LocalTransport {
 public:
  explicit DefectiveTransport(Defect defect) : defect_(defect) {}

  [[nodiscard]] std::string_view name() const override { return "fast"; }
  Offer create(size_t bytes, int writer) override {
    if (defect_ == Defect::kCannotCreate) throw Error("out of memory");
    return shm_->create(bytes, writer);
  }
  std::unique_ptr<Region> open(const Fd& handle, size_t bytes, int writer) override {
    if (defect_ == Defect::kCannotOpen) throw Error("no peer access");
    return defect_ == Defect::kLosesWrites ? shm_->create(bytes, writer).inbox
                                           : shm_->open(handle, bytes, writer);
  }

 private:
  Defect defect_;
  std::shared_ptr<LocalTransport> shm_ = make_shm_transport();
};

using Transports = std::vector<std::shared_ptr<LocalTransport>>;

void with_connectors(int ranks, const std::function<Transports(int rank)>& transports_for,
                     const std::function<void(const GroupRanks&, Connector&)>& body) {
  MemoryStore store;
  std::latch finished(ranks);
  on_threads(ranks, [&](const GroupRanks& members) {
    Bootstrap bootstrap(store, members, {}, kTimeout);
    Connector connector(members, bootstrap.local_peers(), Topic::kCudaLinks,
                        transports_for(members.rank), concat("device ", members.rank),
                        inbox_bytes_for);
    EXPECT_NO_THROW(body(members, connector));
    finished.arrive_and_wait();
  });
}

Transports only_shm(int /*rank*/) { return {make_shm_transport()}; }

TEST(Connector, GivesEachPairItsOwnZeroedInboxes) {
  constexpr int kRanks = 14;  // More IPC messages than a socket's queue holds by default.
  std::latch written(kRanks);
  with_connectors(kRanks, only_shm, [&](const GroupRanks& members, Connector& connector) {
    connector.connect(members.peers(), {kTimeout});
    for (const int peer : members.peers()) {
      EXPECT_EQ(connector[peer].peer_label, concat("device ", peer));
      EXPECT_EQ(connector[peer].inbox->data()[kInboxBytes - 2], std::byte{0});
      connector[peer].outbox->data()[kInboxBytes - 1] = std::byte(kRanks * members.rank + peer);
    }
    written.arrive_and_wait();
    for (const int peer : members.peers()) {
      EXPECT_EQ(connector[peer].inbox->data()[kInboxBytes - 1],
                std::byte(kRanks * peer + members.rank));
    }
  });
}

TEST(Connector, RanksThatEachWaitForTheNextDoNotDeadlock) {
  with_connectors(5, only_shm, [](const GroupRanks& members, Connector& connector) {
    connector.connect({(members.rank + 1) % 5}, {kTimeout});
    connector.connect({(members.rank + 4) % 5}, {kTimeout});
    EXPECT_FALSE(connector[(members.rank + 2) % 5].is_ready());
  });
}

TEST(Connector, AThreadThatWaitsForOnePeerLetsAnotherConnect) {
  std::latch is_waiting(1);
  std::latch has_connected_to_1(1);
  with_connectors(3, only_shm, [&](const GroupRanks& members, Connector& connector) {
    if (members.rank == 2) has_connected_to_1.wait();
    if (members.rank != 0) return connector.connect({0}, {kTimeout});
    std::mutex mutex;
    const WaitPolicy policy{.timeout = kTimeout, .held = &mutex};
    const std::jthread waiter([&] {
      const std::scoped_lock lock(mutex);
      is_waiting.count_down();
      connector.connect({2}, policy);
      EXPECT_TRUE(connector[2].is_ready());
    });
    is_waiting.wait();
    const std::scoped_lock lock(mutex);
    connector.connect({1}, policy);
    EXPECT_FALSE(connector[2].is_ready());
    has_connected_to_1.count_down();
  });
}

TEST(Connector, BothSidesFallBackWhenEitherFindsADefect) {
  for (const auto& trial : {std::pair{Defect::kCannotCreate, "fast: out of memory"},
                            std::pair{Defect::kCannotOpen, "fast: no peer access"},
                            std::pair{Defect::kLosesWrites, "fast: a test write did not arrive"}}) {
    const auto defective_on_rank_2 = [&](int rank) -> Transports {
      return {std::make_shared<DefectiveTransport>(rank == 2 ? trial.first : Defect::kNone),
              make_shm_transport()};
    };
    with_connectors(3, defective_on_rank_2, [&](const GroupRanks& members, Connector& connector) {
      connector.connect(members.peers(), {kTimeout});
      for (const int peer : members.peers()) {
        const bool is_affected = peer == 2 || members.rank == 2;
        EXPECT_EQ(connector[peer].transport, is_affected ? "shm" : "fast");
        EXPECT_EQ(connector[peer].refusals, is_affected ? trial.second : "");
      }
    });
  }
}

TEST(Connector, SaysWhyWhenNoTransportWorks) {
  const auto only_lossy = [](int /*rank*/) -> Transports {
    return {std::make_shared<DefectiveTransport>(Defect::kLosesWrites)};
  };
  with_connectors(2, only_lossy, [](const GroupRanks& members, Connector& connector) {
    EXPECT_THAT([&] { connector.connect(members.peers(), {kTimeout}); },
                ThrowsMessage<Fault>(HasSubstr("(fast: a test write did not arrive)")));
  });
}

TEST(Connector, NamesThePeerThatDoesNotAnswer) {
  with_connectors(2, only_shm, [](const GroupRanks& members, Connector& connector) {
    if (members.rank == 1) return;
    EXPECT_THAT([&] { connector.connect({1}, {50ms}); },
                ThrowsMessage<Fault>(HasSubstr("for rank 1 to connect")));
  });
}

TEST(SharedMemory, RefusesMemoryOfAnotherSize) {
  EXPECT_THAT([] { Mapping(create_shared_memory(100), 4096); },
              ThrowsMessage<Error>(HasSubstr("100 bytes instead of 4096")));
}

}  // namespace
}  // namespace mycoll::test
