// Tests of StreamLowering and StreamWatch, with the host standing in for the GPU.

#include <gtest/gtest.h>

#include <deque>
#include <functional>

#include "engine/cuda/stream/lowering.h"
#include "engine/executor_profiles.h"
#include "kernels/cpu/fold.h"
#include "watch/stream_watch.h"

namespace mycoll {
namespace {

// A stream on the host. Its work runs only in advance(), and up to the first wait that is not yet
// met.
class PretendStream final : public StreamSink {
 public:
  using Task = std::function<bool()>;

  void run(std::span<const WordOperation> operations) override {
    for (const WordOperation operation : operations) {
      tasks.emplace_back([operation] {
        if (operation.kind == WordOperation::kAwaitAtLeast) {
          int64_t word = 0;
          std::memcpy(&word, operation.address, sizeof(word));
          return word >= static_cast<int64_t>(operation.value);
        }
        std::memcpy(operation.address, &operation.value,
                    operation.kind == WordOperation::kWrite32 ? 4 : 8);
        return true;
      });
    }
  }
  void copy(std::span<const Copy> copies) override {
    for (const Copy copy : copies) {
      tasks.emplace_back([=] { return std::memcpy(copy.to, copy.from, copy.bytes) != nullptr; });
    }
  }
  void compute(const Job& job) override {
    tasks.emplace_back([plan = job.plan(), parts = job.parts] {
      for (const Step& step : plan.steps) {
        std::vector<FoldSource> sources;
        for (const Operand& source : plan.sources_of(0, step))
          sources.push_back({parts[source.index].data, false, false});
        const std::span<const Operand> targets = plan.destinations_of(0, step);
        std::vector<std::byte> sum(parts[targets[0].index].bytes);
        fold_function(Dtype::kInt32)(
            {sources, sum.data(), false, sum.size() / 4, ReduceOp::kSum, 1, 1});
        for (const Operand& target : targets) std::ranges::copy(sum, parts[target.index].data);
      }
      return true;
    });
  }

  // Runs tasks until one has to wait, and returns whether any ran.
  bool advance() {
    const size_t before = tasks.size();
    while (!tasks.empty() && tasks.front()()) tasks.pop_front();
    return tasks.size() < before;
  }

  std::deque<Task> tasks;
};

class PretendHost {
 public:
  static constexpr uint32_t kSlotBytes = 2048;

  struct Rank {
    Rank(int rank, const ExecutorCaps& caps, const Hosts& hosts,
         const std::vector<StreamPeer>& peers, const std::vector<StreamPage*>& pages,
         bool uses_copy_engines)
        : planning(rank, caps, GroupTopology(hosts), Sequence::kCuda),
          lowering(rank, peers, {kSlotBytes, 4, uses_copy_engines}),
          watch(pages, rank) {}

    Planning planning;
    StreamLowering lowering;
    StreamWatch watch;
    PretendStream stream;
    std::vector<int32_t> data;
  };

  explicit PretendHost(int count, Algorithm algorithm = Algorithm::kOneShot)
      : pages_(count), memory_(StreamLowering::inbox_bytes(kSlotBytes) * count * count) {
    Settings settings;
    settings.algorithm = algorithm;
    const Hosts hosts = Hosts::one(count);
    const auto inbox = [&](int owner, int writer) {
      return &memory_[StreamLowering::inbox_bytes(kSlotBytes) * (owner * count + writer)];
    };
    std::vector<StreamPage*> pages(count);
    for (int rank = 0; rank < count; ++rank) pages[rank] = &pages_[rank];
    for (int rank = 0; rank < count; ++rank) {
      std::vector<StreamPeer> peers(count);
      for (int peer = 0; peer < count; ++peer)
        peers[peer] = {pages[peer], {inbox(rank, peer), inbox(peer, rank)}};
      ranks.emplace_back(rank, stream_caps(settings, hosts, kSlotBytes, false), hosts, peers, pages,
                         rank % 2 == 0);
    }
  }

  void enqueue_sum(int index, size_t count) {
    Rank& rank = ranks[index];
    rank.data.assign(count, 1);
    const Span span{reinterpret_cast<std::byte*>(rank.data.data()), 4 * count};
    rank.lowering.lower(
        rank.planning.planner.prepare(
            {Collective::kAllReduce, Dtype::kInt32, {}, {span}, {ReduceOp::kSum}}, 1),
        rank.stream);
  }

  // Advances the ranks' streams, each as far ahead as it can, until none can go on.
  void run() {
    while (std::ranges::any_of(ranks, [](Rank& rank) { return rank.stream.advance(); })) {
    }
  }

  std::optional<StreamWatch::Wait> wait_of(int rank) {
    return ranks[rank].watch.check(Clock::now());
  }

  std::deque<Rank> ranks;

 private:
  std::vector<StreamPage> pages_;
  std::vector<std::byte> memory_;
};

TEST(StreamOrdered, PlansGiveTheirSumsAndReplay) {
  for (const Algorithm algorithm : kAlgorithms) {
    for (const int ranks : {2, 3, 5}) {
      for (const size_t count : {0, 7, 513, 5000}) {
        SCOPED_TRACE(concat(name_of(algorithm), ' ', ranks, ' ', count));
        PretendHost host(ranks, algorithm);
        for (int rank = 0; rank < ranks; ++rank) {
          host.enqueue_sum(rank, count);
          std::deque<PretendStream::Task>& tasks = host.ranks[rank].stream.tasks;
          const std::deque graph = tasks;
          for (int replay = 0; replay < 2; ++replay)
            tasks.insert(tasks.end(), graph.begin(), graph.end());
        }
        host.run();
        for (int rank = 0; rank < ranks; ++rank) {
          EXPECT_TRUE(host.ranks[rank].stream.tasks.empty());
          EXPECT_EQ(host.ranks[rank].data, std::vector(count, ranks * ranks * ranks));
          EXPECT_FALSE(host.wait_of(rank));
        }
      }
    }
  }
}

TEST(StreamOrdered, NeitherSideOfADisagreementTakesTheOthersData) {
  for (size_t count = 1; count < 40; ++count) {
    PretendHost host(2);
    host.enqueue_sum(0, 40);
    host.enqueue_sum(1, count);
    host.run();
    for (const int rank : {0, 1}) {
      EXPECT_EQ(host.ranks[rank].data[0], 1);
      const auto wait = host.wait_of(rank).value_or(StreamWatch::Wait{});
      EXPECT_EQ(wait.ours.bytes, rank == 0 ? 160 : 4 * count);
      EXPECT_EQ(wait.theirs.value_or(Signature{}).bytes, rank == 1 ? 160 : 4 * count);
    }
  }
}

TEST(StreamOrdered, WhatAReleasedStreamSendsIsNotTakenForSuccess) {
  PretendHost host(3, Algorithm::kTwoShot);
  host.enqueue_sum(0, 1000);
  host.run();
  EXPECT_EQ(host.wait_of(0).value_or(StreamWatch::Wait{}).peer, 1);
  EXPECT_FALSE(host.ranks[0].watch.has_given_up());

  host.ranks[0].watch.release();
  host.enqueue_sum(1, 1000);
  host.enqueue_sum(2, 1000);
  host.run();
  EXPECT_TRUE(host.ranks[0].stream.tasks.empty() && host.ranks[0].watch.has_given_up());

  PretendHost::Rank& late = host.ranks[1];
  EXPECT_FALSE(late.stream.tasks.empty());
  late.watch.give_up_if_stuck();
  late.watch.give_up_if_stuck();
  EXPECT_TRUE(late.watch.has_given_up());
  late.watch.release();
  host.run();
  EXPECT_TRUE(late.stream.tasks.empty());
}

TEST(StreamOrdered, ACallThatBeginsAfterAReleaseHasFailed) {
  PretendHost host(2);
  host.ranks[0].watch.release();
  EXPECT_FALSE(host.ranks[0].watch.has_given_up());
  host.enqueue_sum(0, 10);
  host.run();
  EXPECT_TRUE(host.ranks[0].stream.tasks.empty() && host.ranks[0].watch.has_given_up());
}

}  // namespace
}  // namespace mycoll
