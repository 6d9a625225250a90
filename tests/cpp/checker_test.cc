#include "sched/checker.h"

#include <gmock/gmock.h>

#include "sched/direct.h"
#include "sched/scheduler.h"

namespace mycoll {
namespace {

using ::testing::HasSubstr;
using ::testing::Optional;

std::vector<Plan> plans_for(PlanRequest request) {
  std::vector<Plan> plans;
  for (request.rank = 0; request.rank < request.ranks; ++request.rank) {
    plans.push_back(make_plan(request));
  }
  return plans;
}

// Calls `visit` for every collective, algorithm and kind of input, with a few roots.
template <class Visit>
void for_each_request(int ranks, const Visit& visit) {
  for (int index = 0; index <= static_cast<int>(Collective::kBarrier); ++index) {
    const auto collective = static_cast<Collective>(index);
    for (const Algorithm algorithm : kAlgorithms) {
      for (const int root : {0, ranks / 2, ranks - 1}) {
        if (root != 0 && !has_root(collective)) continue;
        SCOPED_TRACE(::testing::Message() << name_of(collective) << ' ' << name_of(algorithm)
                                          << ", " << ranks << " ranks, root " << root);
        visit(PlanRequest{collective, algorithm, 0, ranks, root, false});
        if (reduces(collective)) visit(PlanRequest{collective, algorithm, 0, ranks, root, true});
      }
    }
  }
}

TEST(Checker, PassesEveryAlgorithm) {
  for (const int ranks : {1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 33}) {
    for_each_request(ranks, [](const PlanRequest& request) {
      EXPECT_EQ(find_flaw(request.collective, request.root, plans_for(request)), std::nullopt);
    });
  }
}

TEST(Checker, RejectsEveryPlanWithOneOperandChanged) {
  int mutants = 0;
  for_each_request(3, [&](const PlanRequest& request) {
    if (request.collective == Collective::kBarrier) return;  // Its parts hold nothing.
    const std::vector<Plan> good = plans_for(request);
    for (size_t rank = 0; rank < good.size(); ++rank) {
      for (size_t at = 0; at < good[rank].operands.size(); ++at) {
        std::vector<Plan> plans = good;
        Operand& operand = plans[rank].operands[at];
        operand.index = (operand.index + 1) % 3;
        EXPECT_TRUE(find_flaw(request.collective, request.root, plans)) << rank << ' ' << at;
        ++mutants;
        if (operand.place != Place::kPeer) continue;
        operand = good[rank].operands[at];
        operand.partial = !operand.partial;
        EXPECT_TRUE(find_flaw(request.collective, request.root, plans)) << rank << ' ' << at;
      }
    }
  });
  EXPECT_GT(mutants, 500);
}

TEST(Checker, FindsThatARingNeedsTwoSlots) {
  const std::vector<Plan> ring = plans_for({Collective::kAllReduce, Algorithm::kRing, 0, 4});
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

// The same for an all_reduce in which ranks send their inputs to all, and fold `sources_for`.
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
