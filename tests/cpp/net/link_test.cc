// What every transport must do, seen through the link interface.

#include <latch>
#include <random>

#include "engine/cpu/links.h"
#include "support/resets.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

using Bytes = std::vector<std::byte>;

constexpr uint32_t kSlotBytes = 256 << 10;

Bytes pattern(size_t bytes, uint64_t seed) {
  Bytes made(bytes);
  for (size_t at = 0; at < bytes; at += 97) made[at] = static_cast<std::byte>(seed * 31 + at);
  if (bytes > 0) made.back() = static_cast<std::byte>(~seed);
  return made;
}

// One of the two ranks that a link joins.
struct End {
  End(Store& store, const GroupRanks& members, const Settings& settings)
      : rank(members.rank),
        context(store, members, settings, kTimeout),
        links(context, make_shm_transport()) {}

  std::unique_ptr<Link> link(uint32_t lane = 0) { return links.make_link(1 - rank, lane); }

  template <class Condition>
  void await(const Condition& is_met) {
    const Clock::time_point deadline = deadline_after(kTimeout);
    while (true) {
      for (int stripe = 0; stripe < 2; ++stripe) {
        if (!links.serve(stripe, [] { return false; })) links.advance_recalls(stripe);
      }
      if (is_met()) return;
      if (Clock::now() > deadline) throw Error("waited in vain");
      if (!links.poll_connections()) std::this_thread::yield();
    }
  }

  void send(Link& link, uint64_t number, const Bytes& payload) {
    await([&] { return link.can_send(); });
    link.send({number + 1, payload.size()}, payload);
  }

  void expect(Link& link, uint64_t number, const Bytes& payload) {
    await([&] { return link.has_arrived(); });
    EXPECT_EQ(link.incoming_signature(), (Signature{number + 1, payload.size()}));
    EXPECT_TRUE(std::equal(payload.begin(), payload.end(), link.incoming_slot())) << number;
    link.consume();
  }

  void meet(std::latch& latch) {
    latch.count_down();
    await([&] { return latch.try_wait(); });
  }

  int rank;
  GroupContext context;
  CpuLinks links;
};

class Links : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "ib" && !has_rdma()) GTEST_SKIP() << "there is no RDMA device";
  }

  static void on_both_ends(const std::function<void(End&)>& body) {
    Settings settings = only(GetParam());
    settings.tuning.cpu_slot_limit = settings.tuning.net_slot_limit = kSlotBytes;
    settings.tuning.net_stripes = 2;
    MemoryStore store;
    on_threads(2, [&](const GroupRanks& members) {
      End end(store, members, settings);
      body(end);
      end.await([&] { return end.links.shut_down(); });
      EXPECT_EQ(end.links.transport_to(1 - end.rank), GetParam());
    });
  }
};

INSTANTIATE_TEST_SUITE_P(Transports, Links, ::testing::Values("shm", "tcp", "ib"),
                         [](const auto& info) { return info.param; });

TEST_P(Links, DeliverEverySizeIntactAndInOrderBothWaysAtOnce) {
  on_both_ends([](End& end) {
    const std::unique_ptr<Link> link = end.link();
    uint64_t number = 0;
    for (const size_t bytes :
         {0U, 1U, 31U, 4063U, 4064U, 4065U, 70'001U, kSlotBytes, 0U, kSlotBytes}) {
      end.send(*link, number, pattern(bytes, end.rank));
      end.send(*link, number + 1, pattern(bytes / 2, 2 + end.rank));
      end.expect(*link, number, pattern(bytes, 1 - end.rank));
      end.expect(*link, number + 1, pattern(bytes / 2, 3 - end.rank));
      number += 2;
    }
  });
}

TEST_P(Links, TakeAPayloadThatIsMadeInTheSlot) {
  on_both_ends([](End& end) {
    const std::unique_ptr<Link> link = end.link();
    for (uint64_t number = 0; number < 5; ++number) {
      const Bytes payload = pattern(kSlotBytes - number, number);
      end.await([&] { return link->can_send(); });
      std::ranges::copy(payload, link->outgoing_slot());
      link->send({number + 1, payload.size()}, {link->outgoing_slot(), payload.size()});
      end.expect(*link, number, payload);
    }
  });
}

TEST_P(Links, HoldASenderBackUntilASlotIsConsumed) {
  std::latch filled(2);
  std::latch checked(2);
  on_both_ends([&](End& end) {
    const std::unique_ptr<Link> link = end.link();
    const std::unique_ptr<Link> beside = end.link(2);
    for (uint64_t number = 0; number < kSlotDepth && end.rank == 0; ++number) {
      end.send(*link, number, pattern(kSlotBytes, number));
    }
    end.meet(filled);
    // A full lane does not hold up another on the same connection.
    end.send(*beside, 7, pattern(100, 7));
    end.expect(*beside, 7, pattern(100, 7));
    EXPECT_EQ(link->can_send(), end.rank == 1);
    end.meet(checked);
    if (end.rank == 0) return end.await([&] { return link->can_send() && link->has_dispatched(); });
    for (uint64_t number = 0; number < kSlotDepth; ++number) {
      end.expect(*link, number, pattern(kSlotBytes, number));
    }
    EXPECT_FALSE(link->has_arrived());
  });
}

TEST_P(Links, KeepLanesApartUnderRandomTraffic) {
  on_both_ends([](End& end) {
    std::vector<std::unique_ptr<Link>> lanes;
    lanes.reserve(6);
    for (uint32_t lane = 0; lane < 6; ++lane) lanes.push_back(end.link(lane));
    std::mt19937 random(5);
    for (uint64_t round = 0; round < 20; ++round) {
      std::vector<std::pair<size_t, Bytes>> batch;
      for (size_t lane = 0; lane < lanes.size(); ++lane) {
        batch.emplace_back(lane, pattern(random() % (kSlotBytes >> random() % 12), round + lane));
        end.send(*lanes[lane], round, batch.back().second);
      }
      std::ranges::shuffle(batch, std::mt19937(round + end.rank));
      for (const auto& [lane, payload] : batch) end.expect(*lanes[lane], round, payload);
    }
  });
}

TEST_P(Links, DeliverWhatASenderLeftBehindAndSurviveReleasingMemory) {
  std::latch left(2);
  on_both_ends([&](End& end) {
    const std::unique_ptr<Link> link = end.link();
    if (end.rank == 0) {
      end.send(*link, 0, pattern(kSlotBytes, 1));
      link->release_free_slots();
      end.send(*link, 1, pattern(kSlotBytes, 2));
      end.await([&] { return end.links.shut_down(); });
      return left.count_down();
    }
    end.meet(left);
    link->release_free_slots();
    end.expect(*link, 0, pattern(kSlotBytes, 1));
    end.expect(*link, 1, pattern(kSlotBytes, 2));
  });
}

TEST_P(Links, GiveALoanBackWithoutThePeersHelp) {
  std::latch connected(2);
  std::latch stopped_polling(2);
  std::latch overwritten(1);
  on_both_ends([&](End& end) {
    const std::unique_ptr<Link> link = end.link();
    end.await([&] { return link->can_send(); });
    end.meet(connected);
    stopped_polling.arrive_and_wait();
    if (end.rank == 1) {
      overwritten.wait();
      return end.expect(*link, 0, pattern(kSlotBytes - 1, 1));
    }
    Bytes payload = pattern(kSlotBytes - 1, 1);
    const std::byte* slot = link->outgoing_slot();
    link->lend({1, payload.size()}, payload);
    end.await([&] { return link->reclaim(payload); });
    EXPECT_FALSE(link->has_loans());
    EXPECT_TRUE(std::equal(payload.begin(), payload.end(), slot));  // It can be sent again.
    std::ranges::fill(payload, std::byte{0});
    overwritten.count_down();
  });
}

// Only TCP sends straight from a loan.
class LinksThatBorrow : public Links {};
INSTANTIATE_TEST_SUITE_P(Transports, LinksThatBorrow, ::testing::Values("tcp"));

TEST_P(LinksThatBorrow, PutOffCopyingOnlyLargeLoansThatAreAskedFor) {
  on_both_ends([](End& end) {
    const std::unique_ptr<Link> link = end.link();
    const Bytes small = pattern(1000, 1);
    const Bytes large = pattern(kSlotBytes, 2);
    end.await([&] { return link->can_send(); });
    link->lend({1, small.size()}, small);
    link->lend({2, large.size()}, large);
    EXPECT_TRUE(link->reclaim(small));
    EXPECT_TRUE(link->has_loans());
    EXPECT_FALSE(link->reclaim(std::span(large).last(1)));
    end.await([&] { return link->reclaim({}); });
    end.expect(*link, 0, small);
    end.expect(*link, 1, large);
  });
}

TEST_P(LinksThatBorrow, EndALoanOnceItIsConsumed) {
  on_both_ends([&](End& end) {
    const std::unique_ptr<Link> link = end.link();
    const Bytes payload = pattern(kSlotBytes, 1);
    if (end.rank == 1) return end.expect(*link, 0, payload);
    end.await([&] { return link->can_send(); });
    EXPECT_TRUE(link->lend({1, payload.size()}, payload));
    end.await([&] { return !link->has_loans(); });  // Nobody has asked for it, so it is not copied.
  });
}

TEST_P(LinksThatBorrow, SendTheResultInThePlaceOfALostInput) {
  std::latch connected(2);
  on_both_ends([&](End& end) {
    const std::unique_ptr<Link> link = end.link();
    end.await([&] { return link->can_send(); });
    end.meet(connected);
    if (end.rank == 1) {
      for (const uint64_t number : {0, 1}) {
        end.await([&] { return link->has_arrived(); });
        EXPECT_EQ(link->is_incoming_result(), number == 0);
        end.expect(*link, number, pattern(kSlotBytes, 7 + number));
      }
      return;
    }
    EXPECT_GT(std::ranges::count_if(open_descriptors(), reset_connection), 0);
    Bytes replaced = pattern(kSlotBytes, 1);
    const Bytes kept = pattern(kSlotBytes, 8);
    link->lend({1, replaced.size()}, replaced);
    link->lend({2, kept.size()}, kept);
    std::ranges::copy(pattern(kSlotBytes, 7), replaced.begin());
    link->replace_by_result(replaced);
    end.await([&] { return link->reclaim({}); });
  });
}

// The socket takes only a little at once, so the rest of the input waits in the slot.
TEST_P(LinksThatBorrow, KeepAResultWholeWithoutDisturbingTheInputOnItsWay) {
  std::latch connected(2);
  std::latch stopped_polling(2);
  std::latch replaced(1);
  std::latch reclaimed(2);
  on_both_ends([&](End& end) {
    const std::unique_ptr<Link> link = end.link();
    end.await([&] { return link->can_send(); });
    end.meet(connected);
    stopped_polling.arrive_and_wait();
    if (end.rank == 1) {
      replaced.wait();
      end.meet(reclaimed);
      end.await([&] { return link->has_arrived(); });
      EXPECT_FALSE(link->is_incoming_result());
      return end.expect(*link, 0, pattern(kSlotBytes, 1));
    }
    for (const int number : open_descriptors()) shrink_send_buffer(number);
    Bytes payload = pattern(kSlotBytes, 1);
    const std::byte* slot = link->outgoing_slot();
    link->lend({1, payload.size()}, payload);
    EXPECT_FALSE(link->reclaim({}));
    EXPECT_TRUE(end.links.advance_recalls(0));  // A piece of the input is copied.
    std::ranges::copy(pattern(kSlotBytes, 2), payload.begin());
    link->replace_by_result(payload);
    while (end.links.advance_recalls(0)) {
    }
    replaced.count_down();
    end.await([&] { return link->reclaim({}); });
    EXPECT_TRUE(std::equal(payload.begin(), payload.end(), slot));
    end.meet(reclaimed);
  });
}

}  // namespace
}  // namespace mycoll::test
