// Checks that the kernel chosen for a plan does what the plan says, and is the one that was priced.

#include <gtest/gtest.h>

#include <map>
#include <set>

#include "engine/cuda/fused/direct_launch.h"
#include "engine/cuda/fused/serial_launch.h"
#include "engine/cuda/fused/transfer_launch.h"
#include "engine/executor_profiles.h"
#include "support/machines.h"

namespace mycoll {
namespace {

constexpr uint32_t kBlocks = 2;
constexpr GridLimits kGrid{kBlocks, kMaxWorkersPerBlock};

// The GPUs of NVSwitch machines, as the fused executor plans for them.
class GpuGroup {
 public:
  GpuGroup(int ranks_per_host, const Settings& settings, int hosts = 1,
           const Machine& machine = test::nvswitch_box())
      : GpuGroup(topology_of(machine, hosts, ranks_per_host, true), settings) {}

  [[nodiscard]] int ranks() const { return static_cast<int>(peers_.size()); }
  [[nodiscard]] std::span<const Peer> peers() const { return peers_; }
  [[nodiscard]] std::vector<Peer> peers_of(int rank) const {
    std::vector<Peer> peers = peers_;
    for (Peer& peer : peers)
      peer.link.crosses_network = is_remote(rank, static_cast<int>(peer.rank));
    return peers;
  }
  [[nodiscard]] bool is_remote(int rank, int peer) const {
    return !scheduler_.topology().hosts().share_host(rank, peer);
  }
  [[nodiscard]] LaunchHeader header() const {
    LaunchHeader header{};
    header.links = layout_;
    return header;
  }
  Job prepare(int rank, const Call& call) { return planners_[rank].prepare(call, 1); }
  Candidate chosen(const Call& call) { return scheduler_.candidates(call_shape_of(call)).front(); }

  // A float32 call whose buffers lie apart, at addresses that are never read. Rank 0 is the root.
  [[nodiscard]] Call call_on(int rank, Collective collective, uint64_t part_bytes) const {
    using enum Collective;
    const int on_root = rank == 0 ? ranks() : 0;
    const std::map<Collective, std::pair<int, int>> buffers{{kAllGather, {1, ranks()}},
                                                            {kReduceScatter, {ranks(), 1}},
                                                            {kAllToAll, {ranks(), ranks()}},
                                                            {kGather, {1, on_root}},
                                                            {kScatter, {on_root, 1}}};
    const auto [inputs, outputs] =
        is_in_place(collective) ? std::pair(0, 1) : buffers.at(collective);
    Call call{collective, Dtype::kFloat32, {}, {}, {}};
    for (int index = 0; index < inputs + outputs; ++index) {
      (index < inputs ? call.inputs : call.outputs)
          .push_back({bits_as<std::byte*>((uintptr_t{1} + index) << 40), part_bytes});
    }
    return call;
  }

 private:
  GpuGroup(const GroupTopology& topology, const Settings& settings)
      : layout_(cuda_layout(settings, topology.hosts(), kBlocks)),
        scheduler_(cuda_caps(settings, topology.hosts(), layout_), topology),
        peers_(topology.hosts().ranks()) {
    for (int rank = 0; rank < ranks(); ++rank) {
      planners_.emplace_back(rank, scheduler_, Sequence::kCuda);
      peers_[rank].rank = rank;
    }
  }

  LinkLayout layout_;
  Scheduler scheduler_;
  std::vector<Peer> peers_;
  std::vector<Planner> planners_;
};

Settings forcing(std::optional<Algorithm> algorithm, std::optional<Protocol> protocol) {
  Settings settings;
  settings.algorithm = algorithm;
  settings.protocol = protocol;
  return settings;
}

// All that one rank does in a call, with formulas in the place of data.
class Effects {
 public:
  // Names up to `most` bytes of a part, from offset `at`, by their address and size. Empty if there
  // are none.
  static std::string load(const std::byte* part, uint64_t part_bytes, uint64_t at, uint64_t most) {
    const uint64_t bytes = std::min(part_bytes - std::min(at, part_bytes), most);
    return bytes == 0 ? "" : concat(bits_as<uintptr_t>(part) + at, '+', bytes);
  }
  static std::string fold(const std::vector<std::string>& terms) {
    std::string formula = "fold";
    for (const std::string& term : terms) formula += concat(" (", term, ')');
    return formula;
  }
  static std::string typed(const std::string& message, bool is_partial) {
    return is_partial ? "partial " + message : message;
  }

  void send(uint32_t lane, int peer, const std::string& value) {
    sent_[{lane, peer}].push_back(value);
  }
  std::string receive(uint32_t lane, int peer) {
    return concat("message ", received_[{lane, peer}]++, " from ", peer, " on lane ", lane);
  }
  // Records that `value` is written to `place`, a range of memory as load() names it.
  void store(const std::string& place, const std::string& value) {
    if (!place.empty()) stored_.emplace(place, value);
  }

  bool operator==(const Effects&) const = default;

 private:
  using LaneAndPeer = std::pair<uint32_t, int>;
  std::map<LaneAndPeer, std::vector<std::string>> sent_;
  std::map<LaneAndPeer, int> received_;
  std::multimap<std::string, std::string> stored_;
};

void run_step(Effects& effects, const Job& job, uint64_t pass, size_t stage, const Step& step) {
  const auto lane = static_cast<uint32_t>(pass % job.lanes);
  const auto slice_of = [&](const Operand& operand) {
    const Part& part = job.part_of(operand);
    return Effects::load(part.data, part.bytes, pass * part.slice_bytes, part.slice_bytes);
  };
  std::vector<std::string> terms;
  for (const Operand& source : job.plan().sources_of(stage, step)) {
    const bool is_peer = source.kind == OperandKind::kPeer;
    terms.push_back(is_peer ? Effects::typed(effects.receive(lane, source.index), source.partial)
                            : slice_of(source));
  }
  const std::string value = step.folds ? Effects::fold(terms) : terms.front();
  for (const Operand& target : job.plan().destinations_of(stage, step)) {
    if (target.kind == OperandKind::kPeer) {
      effects.send(lane, target.index, Effects::typed(value, target.partial));
    } else {
      effects.store(slice_of(target), value);
    }
  }
}

Effects effects_of_plan(const Job& job) {
  Effects effects;
  const Plan& plan = job.plan();
  for (uint64_t pass = 0; pass < job.slices; ++pass) {
    for (size_t stage = 0; stage < plan.stage_count(); ++stage) {
      for (const Step& step : plan.steps_of(stage)) {
        if (job.part_of(plan.operands_of(stage)[step.extent]).has_slice(pass))
          run_step(effects, job, pass, stage, step);
      }
    }
  }
  return effects;
}

// Follows DirectWorker::run_pass, and like it reads nothing but the kernel's argument.
void run_direct_pass(Effects& effects, DirectShape shape, const DirectLaunch& launch, int ranks,
                     uint32_t lane, uint32_t at) {
  const bool is_two_shot = shape == DirectShape::kTwoShotAllReduce;
  const auto has_message = [&](const DirectRank& part) { return at == 0 || at < part.bytes; };
  const auto slice_of = [&](const std::byte* data, const DirectRank& part) {
    return Effects::load(data, part.bytes, at, launch.slice_bytes);
  };
  const auto for_peers = [&](const auto& body) {
    for (int rank = 0; rank < ranks; ++rank) {
      if (std::cmp_not_equal(rank, launch.rank)) body(rank, launch.ranks[rank]);
    }
  };

  std::vector<std::string> cells;
  for (int rank = 0; rank < ranks; ++rank) {
    const DirectRank& part = launch.ranks[shape == DirectShape::kOneShotAllReduce ? 0 : rank];
    cells.push_back(slice_of(part.source, part));
  }
  for_peers([&](int rank, const DirectRank& part) {
    if (has_message(is_two_shot ? part : launch.own)) effects.send(lane, rank, cells[rank]);
    if (has_message(launch.own)) cells[rank] = effects.receive(lane, rank);
  });
  if (shape == DirectShape::kExchange) {
    for (int rank = 0; rank < ranks; ++rank)
      effects.store(slice_of(launch.ranks[rank].target, launch.ranks[rank]), cells[rank]);
    return;
  }
  const std::string sum = Effects::fold(cells);
  effects.store(slice_of(launch.own.target, launch.own), sum);
  if (!is_two_shot) return;
  for_peers([&](int rank, const DirectRank& part) {
    if (has_message(launch.own)) effects.send(lane, rank, sum);
    if (has_message(part)) effects.store(slice_of(part.target, part), effects.receive(lane, rank));
  });
}

Effects effects_of_direct_kernel(const GpuGroup& group, int rank, const Job& job) {
  DirectLaunch launch{};
  launch.header = group.header();
  build_direct(launch, job, rank, group.peers(), kGrid);
  Effects effects;
  for (uint32_t lane = 0; lane < launch.header.workers_per_row; ++lane) {
    uint32_t at = lane * launch.slice_bytes;
    do {
      run_direct_pass(effects, job.kernel.shape, launch, group.ranks(), lane, at);
      at += launch.round_bytes;
    } while (at < launch.part_bytes);
  }
  return effects;
}

// Follows run_transfers, in which worker i of a row takes slice i of that row's transfer.
Effects effects_of_transfer_kernel(const GpuGroup& group, const Job& job) {
  TransferLaunch launch{.header = group.header(), .transfers = {}};
  EXPECT_TRUE(build_transfers(launch, {&job, 1}, group.peers(), kGrid));
  Effects effects;
  for (const Transfer& transfer : std::span(launch.transfers, launch.header.rows)) {
    const Part& part = transfer.part;
    const auto peer = static_cast<int>(transfer.peer);
    for (uint32_t lane = 0; lane < launch.header.workers_per_row && part.has_slice(lane); ++lane) {
      const std::string slice =
          Effects::load(part.data, part.bytes, lane * part.slice_bytes, part.slice_bytes);
      if (transfer.is_outgoing) {
        effects.send(lane, peer, slice);
      } else {
        effects.store(slice, effects.receive(lane, peer));
      }
    }
  }
  return effects;
}

// Follows SerialWorker::run_step, and like it reads nothing but the kernel's argument.
void run_serial_step(Effects& effects, const SerialLaunch& launch, const SerialStep& step,
                     uint32_t lane) {
  const auto slice_of = [&](const std::byte* data) {
    return Effects::load(data, step.part.bytes, uint64_t{lane} * step.part.slice_bytes,
                         step.part.slice_bytes);
  };
  const auto rank_of = [&](uint32_t link) { return static_cast<int>(launch.peers[link].rank); };
  std::vector<std::string> terms;
  for (uint32_t index = 0; index < step.source_count; ++index) {
    const uint32_t link = step.source(index);
    terms.push_back((step.incoming >> link & 1) == 0
                        ? slice_of(step.part.data)
                        : Effects::typed(effects.receive(lane, rank_of(link)),
                                         (step.partials >> link & 1) != 0));
  }
  const std::string value = step.folds ? Effects::fold(terms) : terms.front();
  for (uint32_t link = 0; link < launch.header.peer_count; ++link) {
    if ((step.outgoing >> link & 1) != 0)
      effects.send(lane, rank_of(link), Effects::typed(value, step.sends_partials));
  }
  if (step.output != nullptr) effects.store(slice_of(step.output), value);
}

Effects effects_of_serial_kernel(const GpuGroup& group, int rank, const Job& job) {
  SerialLaunch launch{};
  launch.header = group.header();
  const GridLimits grid = GridLimits::granted(job.lanes, job.lanes);
  EXPECT_TRUE(build_serial(launch, job, group.peers_of(rank), grid));
  for (uint32_t link = 0; link < launch.header.peer_count; ++link) {
    EXPECT_EQ((launch.plain_links >> link & 1) != 0,
              job.parts[0].protocol == Protocol::kSimple ||
                  group.is_remote(rank, static_cast<int>(launch.peers[link].rank)));
  }
  Effects effects;
  for (uint32_t lane = 0; lane < launch.header.workers_per_row; ++lane) {
    for (const SerialStep& step : std::span(launch.steps, launch.step_count)) {
      if (step.part.has_slice(lane)) run_serial_step(effects, launch, step, lane);
    }
  }
  return effects;
}

Effects effects_of_kernel(const GpuGroup& group, int rank, const Job& job) {
  if (job.kernel.family == KernelChoice::kDirect) return effects_of_direct_kernel(group, rank, job);
  if (job.kernel.family == KernelChoice::kSerial) return effects_of_serial_kernel(group, rank, job);
  return effects_of_transfer_kernel(group, job);
}

// Visits every collective with data, at sizes from empty to several passes on every lane.
template <class Visit>
void for_calls(const Visit& visit) {
  for (int code = 0; code < static_cast<int>(Collective::kBarrier); ++code) {
    for (const uint64_t bytes : {0, 20, 528, 1 << 10, 4 << 10, 40 << 10, 144 << 10}) {
      SCOPED_TRACE(concat(name_of(static_cast<Collective>(code)), " of ", bytes, " bytes"));
      visit(static_cast<Collective>(code), bytes);
    }
  }
}

// Checks that each specialised kernel that is chosen has the effects of its plan. Adds the names of
// the kernels that were checked to `seen`.
void expect_kernels_to_equal_plans(GpuGroup& group, std::set<std::string_view>& seen) {
  for_calls([&](Collective collective, uint64_t bytes) {
    for (int rank = 0; rank < group.ranks(); ++rank) {
      const Job job = group.prepare(rank, group.call_on(rank, collective, bytes));
      if (job.kernel.family == KernelChoice::kInterpreter) continue;
      EXPECT_TRUE(effects_of_kernel(group, rank, job) == effects_of_plan(job))
          << name_of(job.kernel) << " on rank " << rank;
      seen.insert(name_of(job.kernel));
    }
  });
}

TEST(AtScale, EverySpecialisedKernelDoesWhatItsPlanSays) {
  for (int ranks = 2; ranks <= kMostRanksSpecialised; ++ranks) {
    std::set<std::string_view> seen;
    for (const Algorithm algorithm : kAlgorithms) {
      for (const Protocol protocol : {Protocol::kLl, Protocol::kLl128}) {
        SCOPED_TRACE(concat(ranks, " ranks, ", name_of(algorithm), ", ", name_of(protocol)));
        GpuGroup group(ranks, forcing(algorithm, protocol));
        expect_kernels_to_equal_plans(group, seen);
      }
    }
    EXPECT_EQ(seen.size(), kDirectShapeCount + 1) << ranks;
  }
}

TEST(AtScale, TheSerialKernelDoesWhatItsPlanSays) {
  for (const auto& [hosts, ranks_per_host] : {std::pair(2, 1), {2, 2}, {3, 3}, {4, 8}}) {
    std::set<std::string_view> seen;
    for (const Algorithm algorithm : kAlgorithms) {
      for (const Protocol protocol : kProtocols) {
        SCOPED_TRACE(concat(hosts, " x ", ranks_per_host, ", ", name_of(algorithm), ", ",
                            name_of(protocol)));
        GpuGroup group(ranks_per_host, forcing(algorithm, protocol), hosts);
        expect_kernels_to_equal_plans(group, seen);
      }
    }
    EXPECT_EQ(seen, std::set<std::string_view>{"serial"});
  }
}

TEST(KernelChoice, SmallCallsAcrossHostsGetTheProtocolsOfOneHost) {
  const auto choice_for = [](uint64_t bytes, std::optional<Protocol> forced, int ranks_per_host = 8,
                             const Machine& machine = test::nvswitch_box()) {
    GpuGroup group(ranks_per_host, forcing(Algorithm::kTree, forced), 2, machine);
    const Job job = group.prepare(0, group.call_on(0, Collective::kAllReduce, bytes));
    return std::pair(job.parts[0].protocol, name_of(job.kernel));
  };
  using Choice = std::pair<Protocol, std::string_view>;
  using enum Protocol;
  EXPECT_EQ(choice_for(1 << 10, {}), Choice(kLl, "serial"));
  Machine one_gpu = test::nvswitch_box();
  one_gpu.gpus.resize(1);
  EXPECT_EQ(choice_for(1 << 10, {}, 4, one_gpu), Choice(kLl, "serial"));  // It saves the fences.
  EXPECT_EQ(choice_for(1 << 10, {}, 1), Choice(kSimple, "serial"));
  EXPECT_EQ(choice_for(32 << 10, kLl), Choice(kLl, "serial"));
  EXPECT_EQ(choice_for(33 << 10, kLl), Choice(kSimple, "interpreter"));
  // These may be coded, which only the interpreter can do.
  EXPECT_EQ(choice_for(4 << 10, {}, 1), Choice(kSimple, "interpreter"));
  EXPECT_EQ(choice_for(64 << 10, kLl128), Choice(kSimple, "interpreter"));
#ifdef __x86_64__  // Other processors do not get LL128.
  EXPECT_EQ(choice_for(60 << 10, kLl128), Choice(kLl128, "serial"));
#endif
  EXPECT_NE(choice_for(1 << 10, kLl128, 8, test::cube_mesh()).first, kLl128);
}

void expect_priced_kernels_to_launch(GpuGroup& group) {
  for_calls([&](Collective collective, uint64_t bytes) {
    const Candidate priced = group.chosen(group.call_on(0, collective, bytes));
    std::set<std::string_view> launched;
    for (int rank = 0; rank < group.ranks(); ++rank) {
      const Job job = group.prepare(rank, group.call_on(rank, collective, bytes));
      launched.insert(name_of(job.kernel));
    }
    // If any rank interprets, the call is priced as interpreted, since the others wait for that
    // rank.
    if (launched.contains("interpreter")) launched = {"interpreter"};
    EXPECT_EQ(launched, std::set{name_of(priced.estimate.kernel)});
  });
}

TEST(KernelChoice, ThePricedKernelIsTheOneThatIsLaunched) {
  for (const int ranks : {2, 3, 4, 8, 9}) {
    for (const Settings& settings : {Settings(), forcing(Algorithm::kRing, Protocol::kLl),
                                     forcing(Algorithm::kTree, std::nullopt)}) {
      SCOPED_TRACE(concat(ranks, " ranks, ", settings.summary()));
      GpuGroup group(ranks, settings);
      expect_priced_kernels_to_launch(group);
    }
  }
  for (const int ranks_per_host : {1, 4}) {
    SCOPED_TRACE(concat("2 hosts of ", ranks_per_host));
    GpuGroup group(ranks_per_host, {}, 2);
    expect_priced_kernels_to_launch(group);
  }
}

TEST(KernelChoice, AnAllToAllCostsAsMuchAsAnAllGatherWithTheSameKernel) {
  GpuGroup group(4, {});
  const Estimate all_to_all = group.chosen(group.call_on(0, Collective::kAllToAll, 16)).estimate;
  const Estimate all_gather = group.chosen(group.call_on(0, Collective::kAllGather, 16)).estimate;
  EXPECT_EQ(name_of(all_to_all.kernel), "exchange");
  EXPECT_NEAR(all_to_all.microseconds, all_gather.microseconds, 0.01);
}

// Uneven parts run in the interpreter, where LL128 takes twice as long as Simple.
TEST(KernelChoice, LargePartsOfAnAllToAllGoBySimpleEvenWithinOneGpu) {
  Machine machine = test::nvswitch_box();
  machine.gpus.resize(1);
  const GroupTopology topology = topology_of(machine, 1, 2, true);
  const Hosts& hosts = topology.hosts();
  Scheduler scheduler(cuda_caps({}, hosts, cuda_layout({}, hosts, 32)), topology);
  const auto protocol_of = [&](Collective collective, uint64_t bytes) {
    return scheduler.choose({collective, Dtype::kOpaque, bytes}).protocol;
  };
  EXPECT_EQ(protocol_of(Collective::kAllToAll, 1 << 10), Protocol::kLl);
  EXPECT_EQ(protocol_of(Collective::kAllToAll, 16 << 20), Protocol::kSimple);
  EXPECT_EQ(protocol_of(Collective::kAllGather, 16 << 20) == Protocol::kLl128,
            topology.supports_ll128());
}

TEST(KernelChoice, DirectKernelsTakeOnlyAlignedAndEvenCallsThatTheyCanCount) {
  GpuGroup group(3, forcing(Algorithm::kTwoShot, Protocol::kLl128));
  const auto kernel_for = [&](Collective collective, uint64_t bytes, int offset = 0,
                              int excess = 0) {
    Call call = group.call_on(2, collective, bytes);
    call.outputs[0].data += offset;
    call.outputs[0].bytes += excess;
    return name_of(group.prepare(2, call).kernel);
  };
  using enum Collective;
  EXPECT_EQ(kernel_for(kReduceScatter, 48), "reduce_scatter");
  EXPECT_EQ(kernel_for(kReduceScatter, 44), "interpreter");
  EXPECT_EQ(kernel_for(kAllToAll, 48), "exchange");
  EXPECT_EQ(kernel_for(kAllToAll, 48, 0, 16), "interpreter");
  EXPECT_EQ(kernel_for(kAllToAll, 48, 4), "interpreter");
  EXPECT_EQ(kernel_for(kAllReduce, 48, 4), "interpreter");
#ifdef __x86_64__  // Other processors do not get LL128.
  EXPECT_EQ(kernel_for(kAllReduce, 44), "interpreter");
  EXPECT_EQ(kernel_for(kAllReduce, 1 << 30), "two-shot all_reduce");
#endif
  EXPECT_EQ(kernel_for(kAllReduce, uint64_t{1} << 33), "interpreter");
}

TEST(PlanShape, GoesByTheStepsAndNotByTheAlgorithm) {
  const GroupTopology pair(Hosts::one(2));
  EXPECT_EQ(make_plan({Collective::kAllGather, Algorithm::kRing, 1, 2, 0, false, &pair}).shape,
            (PlanShape{PlanShape::kAllGather, 1, true}));

  const auto kind_of = [](const Operands& receivers, const Operands& terms) {
    PlanBuilder plan;
    plan.copy(input(0), receivers);
    plan.next_stage();
    plan.fold(terms, {output(0)});
    return shape_of(plan.finish(), 0, 3).kind;
  };
  const Operands in_order{input(0), peer(1), peer(2)};
  EXPECT_EQ(kind_of({peer(1), peer(2)}, in_order), PlanShape::kOneShotAllReduce);
  EXPECT_EQ(kind_of({peer(2), peer(1)}, in_order), PlanShape::kOneShotAllReduce);
  EXPECT_EQ(kind_of({peer(1)}, in_order), PlanShape::kGeneral);
  EXPECT_EQ(kind_of({peer(1), peer(2)}, {input(0), peer(2), peer(1)}), PlanShape::kGeneral);
  EXPECT_EQ(kind_of({peer(1), peer(2)}, {input(0), partial(1), peer(2)}), PlanShape::kGeneral);
}

}  // namespace
}  // namespace mycoll
