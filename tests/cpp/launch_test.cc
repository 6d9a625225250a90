// The host's half of a kernel launch, which needs no GPU.

#include <gtest/gtest.h>

#include "engine/launch_builder.h"

namespace mycoll {
namespace {

constexpr Policy kPolicy{.forced = std::nullopt, .lanes = 64, .slot_bytes = 4096, .min_slice = 512};

LaunchBuilder builder_for(int ranks) {
  LaunchHeader header{};
  header.links.lanes = kPolicy.lanes;
  return {header, std::vector<PeerMemory>(ranks)};
}

Call call_with(Collective collective, size_t inputs, size_t outputs, Span span = {}) {
  return {collective, Dtype::kFloat32, std::vector(inputs, span), std::vector(outputs, span), {}};
}

TEST(Launch, EveryPlanForTheLargestGroupFitsAKernel) {
  constexpr size_t kAll = kMaxCudaRanks;
  for (const Algorithm algorithm : kAlgorithms) {
    Policy policy = kPolicy;
    policy.forced = algorithm;
    Planner planner({0, kMaxCudaRanks, {}}, policy);
    for (const Call& call :
         {call_with(Collective::kAllReduce, 0, 1), call_with(Collective::kReduce, 0, 1),
          call_with(Collective::kBroadcast, 0, 1), call_with(Collective::kAllGather, 1, kAll),
          call_with(Collective::kGather, 1, kAll), call_with(Collective::kReduceScatter, kAll, 1),
          call_with(Collective::kScatter, kAll, 1), call_with(Collective::kAllToAll, kAll, kAll)}) {
      SCOPED_TRACE(::testing::Message() << name_of(call.collective) << ' ' << name_of(algorithm));
      const Job job = planner.prepare(call, 1);
      EXPECT_NO_THROW(builder_for(kMaxCudaRanks).add(job, 0));
      for (size_t stage = 0; stage < job.plan->stage_count(); ++stage) {
        EXPECT_LE(std::ssize(job.plan->operands_of(stage)), kMaxStageOperands);
        EXPECT_LE(std::ssize(job.plan->steps_of(stage)), kMaxStageOperands / 2);
      }
    }
  }
}

TEST(Launch, StaysWithinItsBlocksAndGivesEveryRowAWorker) {
  Planner planner({0, 8, {}}, kPolicy);
  for (const uint64_t bytes : {0, 2000, 1 << 30}) {
    const Job job = planner.prepare(call_with(Collective::kSend, 1, 0, {nullptr, bytes}), 0);
    for (uint32_t rows = 1; rows <= 16; ++rows) {
      for (const uint32_t max_blocks : {1, 3, 16}) {
        LaunchBuilder builder = builder_for(8);
        for (uint32_t row = 0; row < rows; ++row) builder.add(job, row);
        const LaunchShape shape = builder.finish({max_blocks, 4});
        const uint32_t per_row = static_cast<Launch*>(shape.argument)->header.workers_per_row;
        EXPECT_GE(per_row, 1U);
        EXPECT_GE(shape.blocks * shape.workers_per_block, per_row * rows);
        EXPECT_LE(shape.blocks, std::max(max_blocks, ceil_div(rows, 4U)));
        EXPECT_LE(shape.workers_per_block * shape.worker_threads, kBlockThreads);
      }
    }
  }
}

TEST(Launch, RefusesAJobThatDoesNotFit) {
  Planner planner({0, 2, {}}, kPolicy);
  const Job job = planner.prepare(call_with(Collective::kSend, 1, 0), 0);
  LaunchBuilder builder = builder_for(2);
  int jobs = 0;
  for (; jobs < 1000 && builder.room() >= program_bytes_of(job); ++jobs) builder.add(job, 0);
  EXPECT_THROW(builder.add(job, 0), Error);
  EXPECT_GT(jobs, 30);
  EXPECT_LE(builder.finish({1, 4}).argument_bytes, sizeof(Launch));
}

}  // namespace
}  // namespace mycoll
