#include "sched/checker.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "engine/executor_profiles.h"
#include "sched/algorithms/direct.h"
#include "sched/scheduler.h"
#include "support/machines.h"

namespace mycoll {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Optional;

using test::topology_for;

// Calls `visit` for every collective, algorithm, channel and kind of input, with a few roots.
template <class Visit>
void for_each_request(const GroupTopology& topology, const Visit& visit) {
  const Hosts& hosts = topology.hosts();
  const int ranks = hosts.ranks();
  for (int index = 0; index <= static_cast<int>(Collective::kBarrier); ++index) {
    const auto collective = static_cast<Collective>(index);
    for (const Algorithm algorithm : kAlgorithms) {
      if (!descriptor_of(algorithm).supports(collective, hosts)) continue;
      for (const int root : {0, ranks / 2, ranks - 1}) {
        if (root != 0 && !has_root(collective)) continue;
        SCOPED_TRACE(::testing::Message() << name_of(collective) << ' ' << name_of(algorithm)
                                          << ", " << ranks << " ranks, root " << root);
        for (int channel = 0;
             channel < (descriptor_of(algorithm).follows_rings ? topology.channels() : 1);
             ++channel) {
          PlanRequest request{collective, algorithm, 0, ranks, root, false, &topology, channel};
          visit(request);
          request.scales_inputs = true;
          if (reduces(collective)) visit(request);
        }
      }
    }
  }
}

void expect_no_flaw(const GroupTopology& topology) {
  for_each_request(topology, [](const PlanRequest& request) {
    const std::vector<Plan> plans = make_all_plans(request);
    EXPECT_EQ(find_flaw(request.collective, request.root, plans), std::nullopt);
    // After a break, a rank with this shape sends its sum, which its peers must be making too.
    const auto sums_all = [](const Plan& plan) {
      return plan.shape.kind == PlanShape::kOneShotAllReduce;
    };
    EXPECT_EQ(std::ranges::any_of(plans, sums_all), std::ranges::all_of(plans, sums_all));
  });
}

TEST(Checker, PassesEveryAlgorithmOnOneHost) {
  for (const int ranks : {1, 2, 3, 4, 5, 6, 7, 8, 9, 19})
    expect_no_flaw(GroupTopology(Hosts::one(ranks)));
}

TEST(Checker, PassesEveryAlgorithmOnSparseTopologies) {
  for (const auto& [nodes, ranks_each] : {std::pair(1, 8), {1, 7}, {2, 8}, {3, 5}}) {
    expect_no_flaw(topology_of(test::cube_mesh(), nodes, ranks_each, true));
  }
}

// The AtScale suite takes too long to run under a sanitizer.
TEST(AtScale, TheCheckerPassesEveryAlgorithmUpTo64Ranks) {
  for (int ranks = 1; ranks <= 64; ++ranks) {
    expect_no_flaw(GroupTopology(Hosts::one(ranks)));
    std::string letters;
    for (int rank = 0; rank < ranks; ++rank) letters += static_cast<char>('a' + rank / 8);
    if (ranks > 8) expect_no_flaw(topology_for(letters));
  }
}

TEST(AtScale, TheCheckerPassesEveryAlgorithmAt1024Ranks) {
  std::set<Algorithm> checked;
  for_each_request(
      topology_of(test::nvswitch_box(), 128, 8, true), [&](const PlanRequest& request) {
        const bool is_typical = request.root == (has_root(request.collective) ? 512 : 0) &&
                                request.channel == 0 && !request.scales_inputs;
        if (!is_typical) return;
        EXPECT_EQ(find_flaw(request.collective, request.root, make_all_plans(request)),
                  std::nullopt);
        checked.insert(request.algorithm);
      });
  EXPECT_EQ(checked.size(), kAlgorithms.size());
}

TEST(Checker, PassesEveryAlgorithmHoweverRanksArePlaced) {
  for (const char* letters :
       {"ab", "abc", "aabb", "abab", "aaaaab", "aaaabbbbcccc", "abcdefghijk"}) {
    SCOPED_TRACE(letters);
    expect_no_flaw(topology_for(letters));
  }
  std::mt19937 random(7);
  for (int trial = 0; trial < 20; ++trial) {
    std::string letters(3 + random() % 12, 'a');
    const size_t hosts = 2 + random() % 5;
    for (char& letter : letters) letter = static_cast<char>('a' + random() % hosts);
    SCOPED_TRACE(letters);
    expect_no_flaw(topology_for(letters));
  }
}

// For each host, how many parts it sends to other hosts.
std::vector<int> parts_sent(const PlanRequest& request) {
  std::vector<int> counts(request.hosts().count());
  const std::vector<Plan> plans = make_all_plans(request);
  for (int rank = 0; rank < request.ranks; ++rank) {
    const Plan& plan = plans[rank];
    for (size_t stage = 0; stage < plan.stage_count(); ++stage) {
      for (const Step& step : plan.steps_of(stage)) {
        for (const Operand& target : plan.destinations_of(stage, step)) {
          const bool leaves =
              target.kind == OperandKind::kPeer && !request.hosts().share_host(rank, target.index);
          if (leaves) ++counts[request.hosts().host_of(rank)];
        }
      }
    }
  }
  return counts;
}

TEST(Traffic, HierarchicalPlansSendTheLeastThatTheirCollectivesAllow) {
  const GroupTopology topology = topology_for("abcabcaab");  // Hosts of 4, 3 and 2 ranks.
  const auto sent = [&](Collective collective) {
    return parts_sent({collective, Algorithm::kHierarchical, 0, 9, 1, false, &topology});
  };
  // Each host sends what it does not own, or what the next one lacks.
  EXPECT_THAT(sent(Collective::kReduceScatter), ElementsAre(5, 6, 7));
  EXPECT_THAT(sent(Collective::kAllGather), ElementsAre(6, 7, 5));
  EXPECT_THAT(sent(Collective::kAllReduce), ElementsAre(8, 8, 8));  // Twice 2/3 of the 6 chunks.
  EXPECT_THAT(sent(Collective::kBroadcast), ElementsAre(0, 2, 2));  // The buffer has 2 chunks.
}

TEST(Traffic, NoHostSendsMoreThanTwiceTheBufferInATree) {
  for (int count = 2; count <= 70; ++count) {
    const GroupTopology topology(Hosts::one_each(count));
    const PlanRequest request{
        Collective::kAllReduce, Algorithm::kTree, 0, count, 0, false, &topology};
    EXPECT_LE(std::ranges::max(parts_sent(request)), 2 * make_plan(request).chunks) << count;
  }
}

TEST(Traffic, EachChannelOfARingLeavesAHostOnceAndThroughAnotherRank) {
  const GroupTopology topology = topology_for("abababab");
  const Hosts& hosts = topology.hosts();
  std::set<int> exits;
  for (int channel = 0; channel < topology.channels(); ++channel) {
    const PlanRequest request{
        Collective::kAllGather, Algorithm::kRing, 0, 8, 0, false, &topology, channel};
    EXPECT_THAT(parts_sent(request), ElementsAre(7, 7));
    const std::vector<Plan> plans = make_all_plans(request);
    for (const int rank : hosts.members(0)) {
      if (!hosts.share_host(rank, plans[rank].operands[1].index)) exits.insert(rank);
    }
  }
  EXPECT_THAT(exits, ElementsAre(0, 2, 4, 6));
}

TEST(AtScale, ARankOfAHugeGroupHasFewRemotePeers) {
  std::vector<int> labels(4096);
  for (size_t rank = 0; rank < labels.size(); ++rank) labels[rank] = static_cast<int>(rank % 512);
  const Hosts hosts(labels);
  Scheduler scheduler(cpu_caps({}, hosts), GroupTopology(hosts));
  const GroupTopology& topology = scheduler.topology();
  for (const int rank : {0, 255, 512, 777, 4095}) {
    std::set<int> remote;
    for (const Collective collective :
         {Collective::kAllReduce, Collective::kBroadcast, Collective::kBarrier,
          Collective::kAllGather, Collective::kReduceScatter}) {
      for (const uint64_t bytes : {0, 1 << 20, 1 << 30}) {
        const Algorithm algorithm =
            scheduler.choose({collective, Dtype::kFloat32, bytes}).algorithm;
        for (const Operand& operand :
             make_plan({collective, algorithm, rank, 4096, 0, false, &topology}).operands) {
          if (operand.kind == OperandKind::kPeer && !hosts.share_host(rank, operand.index))
            remote.insert(operand.index);
        }
      }
    }
    EXPECT_LE(remote.size(), 8U) << rank;
  }
}

TEST(AtScale, APairwiseStepNamesFewEnoughPeersForAKernel) {
  for (const int nodes : {5, 129, kMaxRanks / 8 - 1, kMaxRanks / 8}) {
    const GroupTopology topology = topology_of(test::nvswitch_box(), nodes, 8, true);
    for (const int rank : {0, 4 * nodes, 8 * nodes - 1}) {
      const Plan plan = make_plan(
          {Collective::kAllReduce, Algorithm::kPairwise, rank, 8 * nodes, 0, false, &topology});
      for (size_t stage = 0; stage < plan.stage_count(); ++stage) {
        std::set<int> named;
        for (const Operand& operand : plan.operands_of(stage)) {
          if (operand.kind == OperandKind::kPeer) named.insert(operand.index);
        }
        ASSERT_LE(named.size(), 32U) << nodes << ' ' << rank;
      }
    }
  }
}

TEST(Checker, RejectsEveryPlanWithOneOperandChanged) {
  int mutants = 0;
  for_each_request(topology_for("aba"), [&](const PlanRequest& request) {
    if (request.collective == Collective::kBarrier) return;  // Its parts hold nothing.
    const std::vector<Plan> good = make_all_plans(request);
    for (size_t rank = 0; rank < good.size(); ++rank) {
      for (size_t at = 0; at < good[rank].operands.size(); ++at) {
        std::vector<Plan> plans = good;
        Operand& operand = plans[rank].operands[at];
        operand.index = (operand.index + 1) % 3;
        EXPECT_TRUE(find_flaw(request.collective, request.root, plans)) << rank << ' ' << at;
        ++mutants;
        if (operand.kind != OperandKind::kPeer) continue;
        operand = good[rank].operands[at];
        operand.partial = !operand.partial;
        EXPECT_TRUE(find_flaw(request.collective, request.root, plans)) << rank << ' ' << at;
      }
    }
  });
  EXPECT_GT(mutants, 500);
}

TEST(Checker, FindsThatARingNeedsTwoSlots) {
  const GroupTopology topology(Hosts::one(4));
  const std::vector<Plan> ring =
      make_all_plans({Collective::kAllReduce, Algorithm::kRing, 0, 4, 0, false, &topology});
  EXPECT_THAT(find_flaw(Collective::kAllReduce, 0, ring, 1), Optional(HasSubstr("deadlock")));
}

// The flaw in a collective of three ranks, each of which plans with `write`.
template <class Write>
std::optional<std::string> flaw_in(Collective collective, const Write& write) {
  std::vector<Plan> plans;
  for (int rank = 0; rank < 3; ++rank) {
    PlanBuilder plan;
    write(plan, PlanRequest{collective, Algorithm::kOneShot, rank, 3});
    plans.push_back(plan.finish());
  }
  return find_flaw(collective, 0, plans);
}

// The flaw in an all_reduce of three ranks, each of which sends its input to all others and then
// folds the operands that `sources_for` returns.
template <class SourcesFor>
std::optional<std::string> flaw_in_fold(const SourcesFor& sources_for) {
  return flaw_in(Collective::kAllReduce, [&](PlanBuilder& plan, const PlanRequest& self) {
    contribute(plan, self, 0, others(self));
    plan.next_stage();
    plan.fold(sources_for(self), {output(0)});
  });
}

TEST(Checker, RejectsALostContribution) {
  EXPECT_THAT(flaw_in_fold([](const PlanRequest& self) { return peers(others(self)); }),
              Optional(HasSubstr("wrong value")));
}

TEST(Checker, RejectsADoubledContribution) {
  EXPECT_THAT(
      flaw_in_fold([](const PlanRequest& self) { return contributions(self, 0) + input(0); }),
      Optional(HasSubstr("wrong value")));
}

TEST(Checker, RejectsSumsInDifferentOrders) {
  EXPECT_THAT(flaw_in_fold([](const PlanRequest& self) { return peers(others(self)) + input(0); }),
              Optional(HasSubstr("different orders")));
}

TEST(Checker, RejectsAnotherOrderInAnAlgorithmThatClaimsToBeReproducible) {
  EXPECT_THAT(
      flaw_in_fold([](const PlanRequest& self) { return contributions(self, 0, {1, 2, 0}); }),
      Optional(HasSubstr("summed as ((1+2)+0), not pairwise")));
}

TEST(Checker, RejectsReceivingBeforeSending) {
  const auto listen_first = [](PlanBuilder& plan, const PlanRequest& self) {
    collect_parts(plan, self);
    plan.next_stage();
    plan.copy(input(0), peers(others(self)) + output(self.rank));
  };
  EXPECT_THAT(flaw_in(Collective::kAllGather, listen_first), Optional(HasSubstr("deadlock")));
}

TEST(Checker, RejectsRoundingTwice) {
  const auto narrow_chain = [](PlanBuilder& plan, const PlanRequest& self) {
    if (self.rank == 1) return plan.copy(input(0), {peer(2)});
    plan.fold({peer(self.ahead(-1)), input(0)}, {self.rank == 0 ? output(0) : peer(0)});
  };
  EXPECT_THAT(flaw_in(Collective::kReduce, narrow_chain), Optional(HasSubstr("a second time")));
}

TEST(Checker, RejectsReadingAnOverwrittenInput) {
  const auto pass_on_late = [](PlanBuilder& plan, const PlanRequest& self) {
    if (self.rank > 0) plan.copy(peer(self.rank - 1), {output(0)});
    plan.next_stage();
    if (self.rank < 2) plan.copy(input(0), {peer(self.rank + 1)});
  };
  EXPECT_THAT(flaw_in(Collective::kBroadcast, pass_on_late), Optional(HasSubstr("overwriting")));
}

TEST(Checker, RejectsABarrierThatSkipsARank) {
  const auto neighbours_only = [](PlanBuilder& plan, const PlanRequest& self) {
    plan.copy(input(0), {peer(self.ahead(1))});
    plan.next_stage();
    plan.copy(peer(self.ahead(-1)), {output(0)});
  };
  EXPECT_THAT(flaw_in(Collective::kBarrier, neighbours_only), Optional(HasSubstr("everyone")));
}

}  // namespace
}  // namespace mycoll
