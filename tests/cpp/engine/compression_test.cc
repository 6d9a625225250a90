// Compressed calls through the whole CPU engine, between pretend hosts.

#include <cmath>

#include "engine/cpu/run.h"
#include "support/floats.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

// Above the size from which calls may be lossy, and no multiple of a block.
constexpr size_t kSummedValues = 40'001;

Settings with_short_slices(std::optional<Algorithm> algorithm = std::nullopt) {
  Settings settings;
  settings.algorithm = algorithm;
  settings.tuning.net_slot_limit = 16 << 10;
  return settings;
}

std::vector<float> gradient_of(int rank) { return gaussian(Dtype::kBfloat16, kSummedValues, rank); }

std::vector<std::byte> sum_in(Communicator& group, Dtype dtype, Compression mode) {
  std::vector<std::byte> values = stored_as(dtype, gradient_of(group.members().rank));
  Call call = call_of(Collective::kAllReduce, dtype, {}, {span_of(values)});
  call.compression = mode;
  group.run(call);
  return values;
}

bool is_same_on_all_ranks(Communicator& group, const std::vector<std::byte>& own) {
  std::vector<std::byte> first = own;
  group.run(call_of(Collective::kBroadcast, Dtype::kUint8, {}, {span_of(first)}));
  return first == own;
}

double relative_error(const std::vector<float>& values, const std::vector<float>& exact) {
  double error = 0;
  double norm = 0;
  for (size_t at = 0; at < values.size(); ++at) {
    error += (values[at] - exact[at]) * (values[at] - exact[at]);
    norm += exact[at] * exact[at];
  }
  return std::sqrt(error / norm);
}

class Compressed : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(ManyHosts, Compressed, ::testing::Values("ab", "abab", "abc"),
                         [](const auto& layout) { return layout.param; });

TEST_P(Compressed, LosslessModesMayDifferBetweenRanksAndChangeNoBit) {
  for (const Algorithm algorithm : kAlgorithms) {
    on_hosts(GetParam(), with_short_slices(algorithm), [](Communicator& group) {
      const std::vector<std::byte> plain = sum_in(group, Dtype::kBfloat16, Compression::kOff);
      const Traffic before = group.stats().traffic;
      EXPECT_EQ(before.wire_bytes, before.plain_bytes);
      group.reset_stats();
      const bool codes = group.members().rank != 1;
      EXPECT_EQ(sum_in(group, Dtype::kBfloat16, codes ? Compression::kLossless : Compression::kOff),
                plain);
      const Traffic after = group.stats().traffic;
      EXPECT_EQ(after.plain_bytes, before.plain_bytes);
      EXPECT_LE(after.wire_bytes, after.plain_bytes * (codes ? 4 : 5) / 5);
    });
  }
}

TEST_P(Compressed, LossyModesGiveAllRanksTheSameBits) {
  for (const Algorithm algorithm : kAlgorithms) {
    on_hosts(GetParam(), with_short_slices(algorithm), [&](Communicator& group) {
      const std::vector<float> exact =
          values_in(Dtype::kFloat32, sum_in(group, Dtype::kFloat32, Compression::kOff));
      for (const auto& [dtype, mode, most_error] :
           {std::tuple(Dtype::kBfloat16, Compression::kNarrow, 0.004),
            std::tuple(Dtype::kFloat16, Compression::kInt8, 0.025),
            std::tuple(Dtype::kFloat32, Compression::kInt4, 0.4)}) {
        SCOPED_TRACE(concat(name_of(algorithm), ' ', name_of(mode)));
        const std::vector<std::byte> sum = sum_in(group, dtype, mode);
        EXPECT_TRUE(is_same_on_all_ranks(group, sum));
        const double error = relative_error(values_in(dtype, sum), exact);
        EXPECT_LT(error, most_error);
        EXPECT_GT(error, most_error / 4);
      }
    });
  }
}

TEST(Compression, RanksThatDifferInALossyModeAreToldSo) {
  on_hosts("ab", {}, [](Communicator& group) {
    const Compression mode = group.members().rank == 0 ? Compression::kInt8 : Compression::kAuto;
    EXPECT_THAT([&] { sum_in(group, Dtype::kFloat32, mode); },
                ThrowsMessage<Fault>(HasSubstr("of 40001 float32 as int8")));
  });
}

TEST(Compression, ACorruptSliceNamesItsSender) {
  MemoryStore store;
  on_threads(2, [&](const GroupRanks& members) {
    GroupContext context(store, members, only("tcp"), kTimeout);
    CpuLinks links(context, make_shm_transport());
    CpuLane lane(context.health(), links, CpuLinks::kMessageLane);
    Link& link = lane[1 - members.rank];
    std::vector<float> values(4096);
    const Call receive = call_of(Collective::kRecv, Dtype::kFloat32, {}, {span_of(values)}, 1);
    Planner planner(members.rank, links.scheduler());
    const Job job = planner.prepare(receive, 0);
    const auto poll_until = [&](const auto& is_done) {
      const Clock::time_point deadline = deadline_after(kTimeout);
      while (!is_done() && Clock::now() < deadline) links.poll_connections();
    };

    if (members.rank == 1) {
      poll_until([&] { return link.can_send(); });
      std::fill_n(link.outgoing_slot(), 100, std::byte{0x7f});
      link.coding()->send_coded(job.signature.for_part(4 * values.size()), {4 * 4096, 100});
      return poll_until([&] { return context.health().has_failed(); });
    }
    poll_until([&] { return link.has_arrived(); });
    EXPECT_THAT(
        [&] { CpuRun(job).advance(lane); },
        ThrowsMessage<Fault>(HasSubstr("rank 0 received corrupt compressed data from rank 1")));
  });
}

}  // namespace
}  // namespace mycoll::test
