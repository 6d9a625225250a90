// The watchdogs' reasoning, without threads or sockets, and at sizes that no machine here could
// run.

#include <gmock/gmock.h>

#include <bit>
#include <random>

#include "watch/gossip/gossip.h"

namespace mycoll::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Signature sum_of(uint64_t count, uint32_t number = 7, Sequence sequence = Sequence::kCpu) {
  return {CallIdentity{number, Collective::kAllReduce, Dtype::kFloat32, ReduceOp::kSum, 0, sequence}
              .pack(),
          4 * count};
}

Signature rooted(Collective collective, int root, uint32_t number = 7) {
  return {CallIdentity{number, collective, Dtype::kFloat32, ReduceOp::kNone, root}.pack(), 4};
}

QueryReply state(RankState how, const Signature& call) { return {how, 0, 0, 0, call}; }

// Simulates a StatusQuery: each rank that has an answer merges what the ranks that it watches know,
// until nothing changes.
class SimulatedQuery {
 public:
  SimulatedQuery(const Hosts& hosts, const ErrorRecord& error,
                 const std::function<std::optional<QueryReply>(int)>& reply_of)
      : members_{0, hosts.ranks(), {}} {
    for (int rank = 0; rank < hosts.ranks(); ++rank) {
      processes_.push_back({concat("node", hosts.host_of(rank)), 100 + rank});
      const std::optional<QueryReply> reply = reply_of(rank);
      if (!reply) continue;
      queries_.try_emplace(rank, QueryCause{error, 0, 0, 5'000'000'000}, "", hosts.ranks())
          .first->second.add(rank, *reply);
      watched_[rank] = watched_ranks(hosts, rank);
    }
    while (pass_on()) ++rounds;
  }

  // The report, after a round trip through the wire encoding. Checks that all ranks hold the same
  // answers.
  [[nodiscard]] Report report() const {
    for (const auto& [rank, query] : queries_) EXPECT_TRUE(query == queries_.at(0)) << rank;
    const RankStatus sent{{}, std::nullopt, queries_.at(0)};
    const StatusQuery nothing({}, "", members_.ranks);
    return report_on(decode_status(encode(sent), members_.ranks).query.value_or(nothing), members_,
                     processes_);
  }

  int rounds = 0;

 private:
  bool pass_on() {
    const std::map<int, StatusQuery> entry = queries_;
    for (auto& [rank, query] : queries_) {
      for (const int other : watched_[rank]) {
        if (entry.contains(other)) query.merge(entry.at(other));
      }
    }
    return queries_ != entry;
  }

  GroupRanks members_;
  std::vector<Process> processes_;
  std::map<int, StatusQuery> queries_;
  std::map<int, std::vector<int>> watched_;
};

Hosts dealt_out(int ranks, int hosts) {
  std::vector<int> labels(ranks);
  for (int rank = 0; rank < ranks; ++rank) labels[rank] = rank % hosts;
  return Hosts(labels);
}

TEST(Gossip, ARankWatchesLogarithmicallyManyAndTheyWatchIt) {
  for (const int ranks : {1, 2, 3, 9, 10, 100, 1000, kMaxRanks}) {
    const Hosts hosts = dealt_out(ranks, 5);
    const std::vector<int> watched = watched_ranks(hosts, ranks / 3);
    EXPECT_LE(watched.size(), 2U * std::bit_width(static_cast<unsigned>(ranks)));
    EXPECT_TRUE(ranks > 9 || std::ssize(watched) == ranks - 1) << ranks;
    for (const int other : watched) {
      EXPECT_THAT(watched_ranks(hosts, other), ::testing::Contains(ranks / 3));
    }
  }
}

TEST(AtScale, AStatusQueryGetsRoundASilentHostInAFewRounds) {
  std::vector<int> labels(1024);
  for (int rank = 0; rank < 1024; ++rank) labels[rank] = rank / 8;
  const SimulatedQuery gossip(
      Hosts(labels), {ErrorKind::kTimeout, 1, sum_of(10), {}}, [](int rank) {
        if (rank / 8 == 50 || rank == 3) return std::optional<QueryReply>();
        return std::optional(rank == 1000 ? state(RankState::kBehind, sum_of(5, 6))
                                          : state(RankState::kWaiting, sum_of(10)));
      });
  EXPECT_LE(gossip.rounds, 6);
  const Report report = gossip.report();
  EXPECT_EQ(
      report.text,
      "rank 0 reached the timeout of 5 s waiting for ranks 3, 400-407, 1000 in call 7, "
      "all_reduce(SUM) of 10 float32. Ranks 3, 400-407 (on node0, node50) do not answer, and "
      "so are stopped or cut off; rank 1000 (pid 1100 on node125) has not made that call, and "
      "its last call was call 6, all_reduce(SUM) of 5 float32");
  EXPECT_EQ(report.missing.size(), 10U);
}

TEST(StatusQuery, AHostThatIsCutOffHearsAllOfItsOwnHoweverRanksAreDealtOut) {
  const SimulatedQuery gossip(
      dealt_out(40, 5), {ErrorKind::kTimeout, 1, sum_of(10), {}}, [](int rank) {
        return rank % 5 == 0 ? std::optional(state(RankState::kWaiting, sum_of(10))) : std::nullopt;
      });
  EXPECT_EQ(gossip.report().missing.size(), 32U);
}

TEST(StatusQuery, AnAbsentRankWithAWaitingCudaCallGetsAdvice) {
  for (const int64_t has_cuda_stall : {0, 1}) {
    const SimulatedQuery gossip(
        Hosts::one(2), {ErrorKind::kTimeout, 1, sum_of(10), {}}, [&](int rank) {
          return rank == 0 ? state(RankState::kWaiting, sum_of(10))
                           : QueryReply{RankState::kBehind, 0, 0, has_cuda_stall, sum_of(5, 6)};
        });
    const std::string text = gossip.report().text;
    EXPECT_EQ(text.find("CUDA_MODULE_LOADING=EAGER") != std::string::npos, has_cuda_stall == 1)
        << text;
  }
}

TEST(StatusQuery, TheOddOnesOutComeFirst) {
  const SimulatedQuery gossip(Hosts::one(6), {ErrorKind::kMismatch, 2, sum_of(1000), sum_of(1001)},
                              [](int rank) {
                                if (rank == 5) return state(RankState::kBehind, sum_of(1, 6));
                                return state(rank == 0 ? RankState::kMade : RankState::kWaiting,
                                             sum_of(rank == 2 ? 1001 : 1000));
                              });
  EXPECT_EQ(gossip.report().text,
            "ranks disagree on call 7: rank 2: all_reduce(SUM) of 1001 float32; ranks 0-1, 3-4: "
            "all_reduce(SUM) of 1000 float32; rank 5: not there yet");
}

TEST(StatusQuery, ARankOnItsWayToTheCallIsNotSaidToDisagree) {
  const auto state_in = [](const AwaitedCall& stalled, ErrorKind kind) {
    const History history;
    const std::vector<Stall> stalls{{stalled, 0, Clock::now()}};
    const Progress progress = Progress::of(history, stalls);
    const QueryCause cause{{kind, 2, sum_of(100), sum_of(101)}, 0, 0, 0};
    return QueryReply::of({3, history, stalls, progress, Clock::now()}, cause).state;
  };
  for (const AwaitedCall& earlier : {AwaitedCall::start_up(), AwaitedCall{sum_of(100, 6)}}) {
    EXPECT_EQ(state_in(earlier, ErrorKind::kMismatch), RankState::kBehind);
    EXPECT_EQ(state_in(earlier, ErrorKind::kTimeout), RankState::kElsewhere);
  }
  EXPECT_EQ(state_in({sum_of(100, 1, Sequence::kOutOfBand)}, ErrorKind::kMismatch),
            RankState::kElsewhere);
}

TEST(StatusQuery, StaysSmallIfEveryRankHasCalledSomethingElse) {
  const SimulatedQuery gossip(Hosts::one(60), {ErrorKind::kMismatch, 1, sum_of(0), sum_of(1)},
                              [](int rank) { return state(RankState::kWaiting, sum_of(rank)); });
  const std::string text = gossip.report().text;
  EXPECT_THAT(text, HasSubstr("rank 22: all_reduce(SUM) of 22 float32; rank 59: "));
  EXPECT_THAT(text, ::testing::EndsWith("; ranks 23-58: yet other calls"));
}

TEST(StatusQuery, AGpuThatIsHeldUpIsToldFromOneThatWaits) {
  const Signature call = sum_of(10, 7, Sequence::kCuda);
  const SimulatedQuery gossip(Hosts::one(4), {ErrorKind::kTimeout, 1, call, {}}, [&](int rank) {
    return state(rank == 3 ? RankState::kMade : RankState::kWaiting, call);
  });
  EXPECT_THAT(gossip.report().missing, ElementsAre(3));
  EXPECT_THAT(gossip.report().text, HasSubstr("has enqueued that call, but the GPU is not in it"));
}

TEST(StatusQuery, IfNobodyIsMissingTheLinkIsBlamed) {
  const SimulatedQuery gossip(Hosts::one(3), {ErrorKind::kTimeout, 1, sum_of(10), {}},
                              [](int /*rank*/) { return state(RankState::kWaiting, sum_of(10)); });
  EXPECT_THAT(gossip.report().missing, ElementsAre());
  EXPECT_THAT(gossip.report().text, HasSubstr("so data does not get through"));
}

TEST(Departure, FailsOnlyCallsThatNeedTheRank) {
  const Departure remote{sum_of(1, 3), 3, 2, 0, 0};
  EXPECT_TRUE(must_fail(remote, 0, sum_of(1)));
  EXPECT_TRUE(must_fail(remote, 0, rooted(Collective::kBroadcast, 0)));
  EXPECT_TRUE(must_fail(remote, 0, rooted(Collective::kSend, 2)));
  EXPECT_FALSE(must_fail(remote, 0, rooted(Collective::kSend, 1)));
  // The departed rank only sends in these calls, so it may have made them before it ended.
  for (const Signature& call : {rooted(Collective::kBroadcast, 2), rooted(Collective::kGather, 0),
                                rooted(Collective::kRecv, 2)}) {
    EXPECT_FALSE(must_fail(remote, 0, call)) << describe(call);
  }
  const Departure local_peer{rooted(Collective::kGather, 0, UINT32_MAX), 0, 2, 0, 1};
  EXPECT_FALSE(must_fail(local_peer, 0, rooted(Collective::kGather, 0, UINT32_MAX)));
  EXPECT_TRUE(must_fail(local_peer, 0, rooted(Collective::kGather, 0, 0)));
}

TEST(History, FindsTheCallsThatItKeepsAcrossTheWrap) {
  History history;
  const uint32_t first = -3000U;
  for (uint32_t index = 0; index < 4000; ++index) history.begin(sum_of(index, first + index), 8);
  for (const uint32_t index : {0U, 1951U, 1952U, 2999U, 3000U, 3999U, 4000U}) {
    const std::optional<CallRecord> found = history.find(sum_of(0, first + index).call());
    EXPECT_EQ(found.has_value(), index >= 4000 - History::kKept && index < 4000) << index;
    EXPECT_TRUE(!found || found->summary == sum_of(index, first + index)) << index;
  }
  EXPECT_FALSE(history.find(sum_of(0, 999, Sequence::kCuda).call()));
  EXPECT_EQ(history.last(3).back().summary, sum_of(3999, 999));
  EXPECT_EQ(history.totals().bytes, 32'000U);
}

TEST(Waits, CountOverlappingTimeOnce) {
  using std::chrono::seconds;
  Waits waits;
  const Clock::time_point start = Clock::now();
  for (const auto& [from, to] : {std::pair(0, 2), {1, 3}, {1, 2}, {5, 6}}) {
    waits.add(start + seconds(from), start + seconds(to));
  }
  EXPECT_EQ(waits.total(), seconds(4));
}

TEST(RankStatus, ThatIsDamagedIsRefusedOrHarmless) {
  constexpr int kRanks = 70;
  const GroupRanks members{0, kRanks, {}};
  const std::vector<Process> processes(kRanks);
  StatusQuery query({{ErrorKind::kTimeout, 1, rooted(Collective::kRecv, 1), sum_of(1)}, 0, 0, 1},
                    "detail", kRanks);
  for (int rank = 0; rank < 6; ++rank)
    query.add(rank, state(static_cast<RankState>(rank), rooted(Collective::kRecv, 2)));
  const std::string intact = encode(RankStatus{{}, Departure{}, query});

  std::mt19937 random(4);
  int refused = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string bytes =
        intact.substr(0, trial % 10 == 0 ? random() % intact.size() : intact.size());
    for (int flips = 0; flips < 3 && bytes.size() > sizeof(Progress); ++flips) {
      bytes[sizeof(Progress) + random() % (bytes.size() - sizeof(Progress))] =
          static_cast<char>(random() % 2 == 0 ? random() : random() % 5);
    }
    try {
      const std::optional<StatusQuery> read = decode_status(bytes, kRanks).query;
      EXPECT_TRUE(!read || !report_on(*read, members, processes).text.empty());
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_THAT(refused, ::testing::AllOf(::testing::Gt(100), ::testing::Lt(900)));
}

TEST(GroupRanks, NamesRanksInRunsAndCutsALongList) {
  EXPECT_EQ((GroupRanks{0, 4, {4, 5, 6, 9}}).names({0, 1, 3}),
            "ranks 0-1, 3 (global ranks 4-5, 9)");
  std::vector<int> even(100);
  for (int index = 0; index < 100; ++index) even[index] = 2 * index;
  EXPECT_THAT((GroupRanks{0, 200, {}}).names(even), ::testing::EndsWith("28, 30 and 84 more"));
}

}  // namespace
}  // namespace mycoll::test
