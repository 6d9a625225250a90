// The host's half of a kernel launch, which needs no GPU.

#include <gtest/gtest.h>

#include "engine/cuda/fused/transfer_launch.h"
#include "engine/cuda/launch_builder.h"
#include "engine/executor_profiles.h"
#include "support/machines.h"

namespace mycoll {
namespace {

constexpr ExecutorCaps kLaunchCaps{
    .forced = std::nullopt, .lanes = 64, .slot_bytes = 4096, .min_slice = 512};

LaunchHeader header_for(uint32_t lanes) {
  LaunchHeader header{};
  header.links.lanes = lanes;
  return header;
}

std::vector<Peer> peers_of(const Hosts& hosts) {
  std::vector<Peer> peers(hosts.ranks());
  for (uint32_t rank = 0; rank < peers.size(); ++rank) peers[rank].rank = rank;
  return peers;
}

Call call_with(Collective collective, size_t inputs, size_t outputs, Span span = {}) {
  return {collective, Dtype::kFloat32, std::vector(inputs, span), std::vector(outputs, span), {}};
}

// What each lane does, in order: a line for each step of each pass.
using Transcript = std::map<uint32_t, std::vector<std::string>>;

template <class Resolve>
std::string line_of(uint64_t pass, const Step& step, const Operand* stage, const Resolve& resolve) {
  std::string line =
      concat(pass, ' ', step.sources, ' ', step.folds, ' ', resolve(stage[step.extent]));
  for (const Operand& operand : std::span(stage + step.first_operand, step.operand_count())) {
    line += concat(' ', static_cast<int>(operand.kind), operand.partial, resolve(operand));
  }
  return line;
}

Transcript transcript_of(const Job& job) {
  const auto resolve = [&](const Operand& operand) {
    return operand.kind == OperandKind::kPeer ? operand.index
                                              : bits_as<uintptr_t>(job.part_of(operand).data);
  };
  Transcript transcript;
  for (uint64_t pass = 0; pass < job.slices; ++pass) {
    const uint32_t lane = pass % job.lanes;
    const Plan& plan = job.plans[job.channel_of(lane, job.lanes)];
    for (size_t stage = 0; stage < plan.stage_count(); ++stage) {
      for (const Step& step : plan.steps_of(stage)) {
        if (!job.part_of(plan.operands_of(stage)[step.extent]).has_slice(pass)) continue;
        transcript[lane].push_back(line_of(pass, step, plan.operands_of(stage).data(), resolve));
      }
    }
  }
  return transcript;
}

template <class T>
const T* table_at(const void* base, size_t offset) {
  return reinterpret_cast<const T*>(static_cast<const std::byte*>(base) + offset);
}

// Reads a job as the kernel does.
void transcribe(const Launch& launch, const JobHeader& job, uint32_t lane, Transcript& transcript) {
  const auto resolve = [&](const Operand& operand) -> uintptr_t {
    if (operand.kind == OperandKind::kPeer)
      return table_at<Peer>(launch.program, launch.header.peers_at)[operand.index].rank;
    return bits_as<uintptr_t>(table_at<Part>(&job, sizeof(job))[operand.index].data);
  };
  const auto* stages = table_at<Stage>(&job, job.stages_at);
  for (uint64_t pass = job.first_slice + lane - job.first_lane; pass < job.end_slice;
       pass += job.stride) {
    for (const Stage* stage = stages; stage < stages + job.stage_count; ++stage) {
      ASSERT_LE(stage[1].first_operand - stage->first_operand, kMaxStageOperands);
      const Operand* operands = table_at<Operand>(&job, job.operands_at) + stage->first_operand;
      for (uint32_t at = stage->first_step; at < stage[1].first_step; ++at) {
        const Step& step = table_at<Step>(&job, job.steps_at)[at];
        ASSERT_EQ(operands[step.first_operand].step, at - stage->first_step);
        if (!table_at<Part>(&job, sizeof(job))[operands[step.extent].index].has_slice(pass))
          continue;
        transcript[lane].push_back(line_of(pass, step, operands, resolve));
      }
    }
  }
}

// Checks that the kernels built for `job` run its plans' steps in order, and returns how many
// kernels there were.
int expect_kernels_to_follow(const Job& job, const Hosts& hosts) {
  Transcript transcript;
  int kernels = 0;
  LaunchBuilder().launch_alone(header_for(job.lanes), job, peers_of(hosts),
                               {ceil_div(job.lanes, 4U), 4}, [&](const LaunchConfig& config) {
                                 const Launch& launch = *static_cast<Launch*>(config.argument);
                                 ASSERT_LE(config.argument_bytes, sizeof(Launch));
                                 ASSERT_LE(launch.header.peer_count, kMaxLaunchPeers);
                                 for (size_t at = 0; at < launch.header.peers_at;) {
                                   const JobHeader& one = *table_at<JobHeader>(launch.program, at);
                                   ASSERT_LE(one.end_lane, launch.header.workers_per_row);
                                   for (uint32_t lane = one.first_lane; lane < one.end_lane; ++lane)
                                     transcribe(launch, one, lane, transcript);
                                   at += one.bytes;
                                 }
                                 ++kernels;
                               });
  EXPECT_TRUE(transcript == transcript_of(job));
  return kernels;
}

// How many slots a rank's first pass of `call` writes, and how many messages it sends and receives,
// in all and as multicasts.
std::array<int, 3> count_messages(const Call& call, Algorithm algorithm, bool multicasts) {
  const Hosts hosts = Hosts::one(4);
  ExecutorCaps caps = kLaunchCaps;
  caps.forced = algorithm;
  caps.multicasts = multicasts;
  Planning planning(1, caps, GroupTopology(hosts), Sequence::kCuda);
  LaunchBuilder builder;
  builder.begin(header_for(caps.lanes));
  builder.add(planning.planner.prepare(call, 1), 0);
  const auto* launch = static_cast<Launch*>(builder.finish(peers_of(hosts), {1, 1}).argument);
  const JobHeader& job = *table_at<JobHeader>(launch->program, 0);
  const auto* stages = table_at<Stage>(&job, job.stages_at);
  const std::span operands(table_at<Operand>(&job, job.operands_at),
                           stages[job.stage_count].first_operand);
  const auto is_message = [](const Operand& one) { return one.kind >= OperandKind::kPeer; };
  int64_t written = 0;
  for (const Stage* stage = stages; stage < stages + job.stage_count; ++stage) {
    for (uint32_t at = stage->first_step; at < stage[1].first_step; ++at) {
      const Step& step = table_at<Step>(&job, job.steps_at)[at];
      const std::span<const Operand> own = operands.subspan(stage->first_operand);
      EXPECT_FALSE(is_message(own[step.extent]));
      written += std::ranges::count_if(
          own.subspan(step.first_operand + step.sources, step.destinations), is_message);
    }
  }
  return {
      static_cast<int>(written), static_cast<int>(std::ranges::count_if(operands, is_message)),
      static_cast<int>(std::ranges::count(operands, OperandKind::kMulticastPeer, &Operand::kind))};
}

TEST(Launch, APartForAllRanksIsWrittenOnce) {
  std::vector<std::byte> memory(1 << 16);
  const Span span{memory.data(), memory.size()};
  const Call sum = call_with(Collective::kAllReduce, 0, 1, span);
  const Call gather = call_with(Collective::kAllGather, 1, 4, span);
  const Call scatter = call_with(Collective::kReduceScatter, 4, 1, span);
  EXPECT_EQ(count_messages(gather, Algorithm::kOneShot, false), (std::array{3, 6, 0}));
  EXPECT_EQ(count_messages(gather, Algorithm::kOneShot, true), (std::array{1, 6, 6}));
  EXPECT_EQ(count_messages(sum, Algorithm::kOneShot, true), (std::array{1, 6, 6}));
  EXPECT_EQ(count_messages(sum, Algorithm::kTwoShot, true), (std::array{4, 12, 6}));
  EXPECT_EQ(count_messages(sum, Algorithm::kRing, true), (std::array{6, 12, 0}));
  EXPECT_EQ(count_messages(scatter, Algorithm::kOneShot, true), (std::array{3, 6, 0}));
}

TEST(Launch, KernelsDoWhatThePlansSayHoweverLargeTheGroup) {
  std::vector<std::byte> memory(1 << 20);
  for (const auto& [ranks, per_host] : {std::pair(8, 8), {32, 32}, {90, 30}, {200, 3}}) {
    std::vector<int> labels(ranks);
    for (int rank = 0; rank < ranks; ++rank) labels[rank] = rank / per_host;
    const Hosts hosts(labels);
    const GroupTopology topology(hosts);
    int most_kernels = 0;
    for (const Algorithm algorithm : kAlgorithms) {
      if (ranks > kMaxLaunchPeers && descriptor_of(algorithm).connects_all_pairs) continue;
      Scheduler scheduler({.forced = algorithm,
                           .lanes = 6,
                           .passes_at_once = 6,
                           .slot_bytes = 512,
                           .min_slice = 512},
                          topology);
      Planner planner(3, scheduler);
      const size_t all = ranks;
      for (Call call :
           {call_with(Collective::kAllReduce, 0, 1), call_with(Collective::kReduce, 0, 1),
            call_with(Collective::kBroadcast, 0, 1), call_with(Collective::kAllGather, 1, all),
            call_with(Collective::kGather, 1, all), call_with(Collective::kReduceScatter, all, 1),
            call_with(Collective::kScatter, all, 1), call_with(Collective::kAllToAll, all, all)}) {
        SCOPED_TRACE(concat(name_of(call.collective), ' ', name_of(algorithm), ' ', ranks));
        std::byte* next = memory.data();
        for (Span& span : call.inputs) span = {next++, 4000};
        for (Span& span : call.outputs) span = {next++, 4000};
        call.root = has_root(call.collective) ? 3 : 0;
        most_kernels =
            std::max(most_kernels, expect_kernels_to_follow(planner.prepare(call, 1), hosts));
      }
    }
    EXPECT_TRUE(ranks == 32 || (most_kernels > 1) == (ranks > 32)) << ranks;
  }
}

// Ranks whose SmBudget is used up run fewer workers than lanes, which a cut plan would not survive.
TEST(Launch, NoPlanIsCutWhereRanksMayHaveFewerWorkers) {
  std::byte anywhere{};
  for (const auto& [nodes, per_node] : {std::pair(1, 2), {1, 8}, {2, 4}, {2, 3}, {4, 2}, {8, 1}}) {
    const GroupTopology topology = topology_of(test::cube_mesh(), nodes, per_node, true);
    const Hosts& hosts = topology.hosts();
    const size_t all = hosts.ranks();
    ASSERT_FALSE(may_cut_plans(hosts.ranks(), kProgramCapacity));
    for (const Algorithm algorithm : kAlgorithms) {
      Settings settings;
      settings.algorithm = algorithm;
      Scheduler scheduler(cuda_caps(settings, hosts, cuda_layout(settings, hosts, 32)), topology);
      Planner planner(1, scheduler);
      const Span part{&anywhere, 1 << 22};
      for (const Call& call : {call_with(Collective::kAllReduce, 0, 1, {&anywhere, 1 << 26}),
                               call_with(Collective::kAllReduce, 1, 1, {&anywhere, 1 << 26}),
                               call_with(Collective::kBroadcast, 0, 1, {&anywhere, 1 << 26}),
                               call_with(Collective::kAllGather, 1, all, part),
                               call_with(Collective::kReduceScatter, all, 1, part),
                               call_with(Collective::kAllToAll, all, all, part)}) {
        const Job job = planner.prepare(call, 1);
        int kernels = 0;
        LaunchBuilder().launch_alone(header_for(job.lanes), job, peers_of(hosts),
                                     GridLimits::granted(0, 4), [&](const LaunchConfig& config) {
                                       EXPECT_EQ(config.blocks * config.workers_per_block, 1U);
                                       ++kernels;
                                     });
        EXPECT_EQ(kernels, 1) << name_of(call.collective) << ' ' << name_of(algorithm) << ' '
                              << nodes;
      }
    }
  }
}

TEST(Launch, TheChannelsThatTheSchedulerPicksShareOneKernel) {
  for (const int nodes : {1, 2}) {
    const GroupTopology topology = topology_of(test::cube_mesh(), nodes, 8, true);
    const Hosts& hosts = topology.hosts();
    Settings settings;
    settings.algorithm = Algorithm::kRing;
    Scheduler scheduler(cuda_caps(settings, hosts, cuda_layout(settings, hosts, 32)), topology);
    Planner planner(3, scheduler);
    std::byte anywhere{};
    for (const Call& call :
         {call_with(Collective::kAllReduce, 0, 1, {&anywhere, 1 << 26}),
          call_with(Collective::kAllGather, 1, hosts.ranks(), {&anywhere, 1 << 22})}) {
      const Job job = planner.prepare(call, 1);
      EXPECT_GT(job.plans.size(), 1U) << nodes;
      EXPECT_EQ(expect_kernels_to_follow(job, hosts), 1) << nodes;
    }
  }
}

TEST(Launch, OneLongPartDoesNotMultiplyTheKernelsOfAllTheOthers) {
  const Hosts hosts = Hosts::one_each(200);
  Scheduler scheduler({.forced = std::nullopt, .lanes = 4, .slot_bytes = 512, .min_slice = 512},
                      GroupTopology(hosts));
  Planner planner(0, scheduler);
  Call call = call_with(Collective::kAllToAll, 200, 200);
  const int for_empty_parts = expect_kernels_to_follow(planner.prepare(call, 1), hosts);
  call.inputs[7].bytes = 10 * 4 * 512;
  EXPECT_EQ(expect_kernels_to_follow(planner.prepare(call, 1), hosts), for_empty_parts + 9);
}

TEST(Launch, StaysWithinItsBlocksAndGivesEveryRowAWorker) {
  const Hosts hosts = Hosts::one(8);
  Scheduler scheduler(kLaunchCaps, GroupTopology(hosts));
  Planner planner(0, scheduler);
  LaunchBuilder builder;
  for (const uint64_t bytes : {0, 2000, 1 << 30}) {
    const Job job = planner.prepare(call_with(Collective::kSend, 1, 0, {nullptr, bytes}), 0);
    for (uint32_t rows = 1; rows <= 16; ++rows) {
      for (const uint32_t max_blocks : {1, 3, 16}) {
        builder.begin(header_for(kLaunchCaps.lanes));
        for (uint32_t row = 0; row < rows; ++row) builder.add(job, row);
        const LaunchConfig config = builder.finish(peers_of(hosts), {max_blocks, 4});
        const uint32_t per_row = static_cast<Launch*>(config.argument)->header.workers_per_row;
        EXPECT_GE(per_row, 1U);
        EXPECT_GE(config.blocks * config.workers_per_block, per_row * rows);
        EXPECT_LE(config.blocks, std::max(max_blocks, ceil_div(rows, 4U)));
        EXPECT_LE(config.workers_per_block * config.worker_threads, kBlockThreads);
      }
    }
  }
}

TEST(Launch, TheTransferKernelTakesOnlyWhatGivesEverySliceAWorkerAndALinkOfItsOwn) {
  const GroupTopology topology = topology_of(test::nvswitch_box(), 1, 4, true);
  Settings settings;
  settings.protocol = Protocol::kLl;
  settings.algorithm = Algorithm::kOneShot;
  Planning planning(
      0, cuda_caps(settings, topology.hosts(), cuda_layout(settings, topology.hosts(), 2)),
      topology, Sequence::kCuda);
  const auto job = [&](Collective collective, uint64_t bytes, int root) {
    const bool sends = collective == Collective::kSend;
    Call call = call_with(collective, sends ? 1 : 0, sends ? 0 : 1, {nullptr, bytes});
    call.root = root;
    return planning.planner.prepare(call, 1);
  };
  const auto transfers_of = [&](const std::vector<Job>& jobs) {
    TransferLaunch launch{.header = header_for(8), .transfers = {}};
    if (!build_transfers(launch, jobs, peers_of(topology.hosts()), {2, 4}))
      return std::string("none");
    std::string text;
    for (const Transfer& transfer : std::span(launch.transfers, launch.header.rows))
      text += concat(transfer.is_outgoing ? '>' : '<', transfer.peer);
    return text;
  };
  using enum Collective;
  EXPECT_EQ(transfers_of({job(kSend, 4096, 1), job(kRecv, 0, 1)}), ">1<1");
  EXPECT_EQ(transfers_of({job(kSend, 4097, 1), job(kRecv, 0, 1)}), "none");
  EXPECT_EQ(transfers_of({job(kSend, 8, 1), job(kSend, 8, 1)}), "none");
  EXPECT_EQ(transfers_of({job(kRecv, 16384, 3)}), "<3");
  EXPECT_EQ(transfers_of({job(kRecv, 16385, 3)}), "none");
  EXPECT_EQ(transfers_of({job(kBroadcast, 8, 0)}), ">1>2>3");
  EXPECT_EQ(transfers_of({job(kBroadcast, 8, 2)}), "<2");
  EXPECT_EQ(transfers_of({job(kReduce, 8, 0)}), "none");
}

TEST(Launch, RefusesAJobThatDoesNotFit) {
  const Hosts hosts = Hosts::one(2);
  Scheduler scheduler(kLaunchCaps, GroupTopology(hosts));
  Planner planner(0, scheduler);
  const Job job = planner.prepare(call_with(Collective::kSend, 1, 0), 0);
  LaunchBuilder builder;
  builder.begin(header_for(kLaunchCaps.lanes));
  int jobs = 0;
  for (; jobs < 1000 && builder.room(0) >= program_bytes_of(job); ++jobs) builder.add(job, 0);
  EXPECT_THROW(builder.add(job, 0), Error);
  EXPECT_GE(jobs, 30);
  EXPECT_LE(builder.finish(peers_of(hosts), {1, 4}).argument_bytes, sizeof(Launch));
}

}  // namespace
}  // namespace mycoll
