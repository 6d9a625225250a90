#include "engine/cuda/fused/coalescing.h"

#include <gmock/gmock.h>

#include <array>

#include "engine/cuda/launch_builder.h"

namespace mycoll {
namespace {

using ::testing::ElementsAre;

constexpr uint32_t kSlice = 512;
constexpr ExecutorCaps kCoalescingCaps{
    .forced = Algorithm::kOneShot, .lanes = 8, .slot_bytes = kSlice, .min_slice = kSlice};

class Coalescing : public ::testing::Test {
 protected:
  // Adds an all_reduce of `slices` passes, on memory of its own.
  Call& add(size_t slices) {
    const Span span{memory_.data() + used_, slices * kSlice};
    used_ += span.bytes;
    return calls_.emplace_back(
        Call{Collective::kAllReduce, Dtype::kFloat32, {}, {span}, {ReduceOp::kSum}});
  }

  std::vector<Job> jobs() {
    std::vector<Job> jobs;
    jobs.reserve(calls_.size());
    LaneCursor cursor;
    for (const Call& call : calls_)
      cursor.assign(call, jobs.emplace_back(planner_.prepare(call, 1)));
    return jobs;
  }

  std::vector<size_t> calls_by_kernel(size_t room = kProgramCapacity) {
    const std::vector<Job> all = jobs();
    std::vector<size_t> counts;
    for (size_t done = 0; done < all.size(); done += counts.back()) {
      counts.push_back(
          coalescible_count(std::span(calls_).subspan(done), std::span(all).subspan(done), room));
    }
    return counts;
  }

 private:
  std::array<std::byte, size_t{64} * kSlice> memory_{};
  size_t used_ = 0;
  Scheduler scheduler_{kCoalescingCaps, GroupTopology(Hosts::one(2))};
  Planner planner_{0, scheduler_};
  std::vector<Call> calls_;
};

TEST_F(Coalescing, CallsShareAKernelWhileThereAreLanesLeft) {
  for (const size_t slices : {3, 0, 4, 1, 20, 2, 2}) add(slices);
  std::vector<uint32_t> first_lanes;
  for (const Job& job : jobs()) first_lanes.push_back(job.first_lane);
  EXPECT_THAT(first_lanes, ElementsAre(0, 3, 4, 0, 1, 1, 3));
  EXPECT_THAT(calls_by_kernel(), ElementsAre(3, 1, 1, 2));
  EXPECT_THAT(calls_by_kernel(2 * program_bytes_of(jobs()[0])), ElementsAre(2, 2, 1, 2));
}

TEST_F(Coalescing, DependentCallsAndThoseWithOtherArithmeticDoNotShareAKernel) {
  const Span shared = add(1).outputs[0];
  add(1);
  add(1).outputs[0] = shared;
  add(1).reduction.op = ReduceOp::kMax;
  add(1);
  add(1).dtype = Dtype::kInt32;
  add(1);
  add(1).copy_in = [] {};
  EXPECT_THAT(calls_by_kernel(), ElementsAre(2, 1, 1, 1, 1, 1, 1));
}

TEST_F(Coalescing, AnAllToAllTakesAllLanesSinceItsSizesDifferByRank) {
  add(1);
  add(1) = {Collective::kAllToAll, Dtype::kFloat32, {{}, {}}, {{}, {}}, {}};
  add(1);
  EXPECT_EQ(jobs()[2].first_lane, 1U);
  EXPECT_THAT(calls_by_kernel(), ElementsAre(1, 1, 1));
}

}  // namespace
}  // namespace mycoll
