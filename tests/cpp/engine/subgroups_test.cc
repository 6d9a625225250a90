#include "engine/membership/subgroups.h"

#include <set>

#include "support/threads.h"

namespace mycoll::test {
namespace {

using ::testing::ElementsAre;

TEST(Subgroups, RanksAgreeOnIdsWhateverOtherSubgroupsTheyHaveMade) {
  const GroupRanks first{0, 3, {10, 11, 12}};
  const GroupRanks last{2, 3, {10, 11, 12}};
  Subgroups ours(first);
  Subgroups theirs(last);
  std::set<uint64_t> ids{ours.next({0, 1}).id, ours.next({0, 2}).id, ours.next({2, 0}, "x").id};
  for (int repeat = 0; repeat < 2; ++repeat) {
    const Subgroup subgroup = ours.next({2, 0});
    EXPECT_EQ(subgroup.id, theirs.next({2, 0}).id);
    EXPECT_EQ(subgroup.members.rank, 1);
    EXPECT_THAT(subgroup.members.global_ranks, ElementsAre(12, 10));
    ids.insert(subgroup.id);
  }
  EXPECT_EQ(ids.size(), 5U);
}

TEST(Subgroups, ShrinkingKeepsTheOrderAndRefusesImpossibleRanks) {
  const GroupRanks parent{1, 4, {}};
  const Subgroups subgroups(parent);
  EXPECT_THAT(subgroups.ranks_without(std::array{2, 0, 2}), ElementsAre(1, 3));
  EXPECT_THAT([&] { return subgroups.ranks_without(std::array{1}); },
              ThrowsMessage<UsageError>(HasSubstr("rank 1 cannot exclude itself")));
  EXPECT_THAT([&] { return subgroups.ranks_without(std::array{4}); },
              ThrowsMessage<UsageError>(HasSubstr("no rank 4 in a group of 4")));
}

}  // namespace
}  // namespace mycoll::test
