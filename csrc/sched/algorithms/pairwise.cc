// Pairwise: sums in the order of a pairwise tree over the ranks, however many they are, with a few
// peers for each level of that tree.
//
// The group splits into blocks whose sizes are the powers of two that add up to its size: 13 ranks
// into 8, 4 and 1. The sum is then the first block's plus (the second's plus ...). Within a block,
// each run of a few consecutive ranks does a direct reduce-scatter; then runs of those runs do, and
// so on up, as in recursive halving with a larger radix. A block's last fold also takes in the
// total of the smaller blocks. Results go back the same way.
//
// A plan has no scratch buffer for partials, so a rank sends itself those that it needs again.

#include <algorithm>
#include <bit>
#include <utility>

#include "sched/algorithms/algorithms.h"
#include "sched/algorithms/direct.h"

namespace mycoll {
namespace {

// The radix of the lowest level (at most) and of the levels above it. With these values, a step
// names at most 32 peers in a group of any size.
constexpr int kLongestFirstRun = 8;
constexpr int kRunsPerRun = 4;

int largest_block_of(int ranks) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(ranks)));
}

// The number of ranks in a run of the lowest level, chosen so that no run spans hosts if possible.
int first_run_for(const Hosts& hosts) {
  int run = kLongestFirstRun;
  for (int rank = 0; rank < hosts.ranks(); ++rank) {
    while (!hosts.share_host(rank, rank - rank % run)) run /= 2;
  }
  return run > 1 ? run : kRunsPerRun;
}

// A power-of-two number of consecutive ranks.
struct Block {
  int first = 0;
  int size = 0;  // Zero if there is no such block.

  [[nodiscard]] int rank_for(int part) const { return first + part % size; }
};

// Builds one rank's plan, level by level. A level handles the parts in windows: as many consecutive
// parts as one of its runs has ranks, so that each rank of the run reduces one of them. A `window`
// argument is the number of the window's first part.
class Levels {
 public:
  Levels(PlanBuilder& plan, const PlanRequest& self, int parts)
      : plan_(plan), self_(self), parts_(parts), smaller_{0, largest_block_of(self.ranks)} {
    while (smaller_.first <= self.rank) {
      larger_ = std::exchange(own_, smaller_);
      const int first = own_.first + own_.size;
      smaller_ = {first, largest_block_of(self.ranks - first)};
    }
    for (int run = first_run_for(self.hosts()); runs_.back() < own_.size; run *= kRunsPerRun) {
      runs_.push_back(std::min(run, own_.size));
    }
  }

  void all_reduce() {
    sum_up([&](int part) { return spread_from_top(part); });
    for (int window = 0; window < parts_; window += own_.size) {
      const int part = own_part(top(), window);
      if (larger_.size > 0) plan_.copy(peer(larger_.rank_for(part)), spread_from_top(part));
      gather(top(), window);
    }
  }

  void reduce_scatter() {
    sum_up([&](int owner) { return Operands{owner == self_.rank ? output(0) : peer(owner)}; });
    if (larger_.size > 0) plan_.copy(peer(self_.rank - largest_block_of(self_.ranks)), {output(0)});
  }

  void reduce_to_root() {
    const bool is_root = self_.rank == self_.root;
    sum_up([&](int part) { return Operands{is_root ? output(part) : peer(self_.root)}; });
    for (int part = 0; part < parts_ && is_root; ++part) {
      if (part != self_.rank) plan_.copy(peer(part), {output(part)});
    }
  }

 private:
  [[nodiscard]] size_t top() const { return runs_.size() - 1; }
  [[nodiscard]] int own_part(size_t level, int window) const {
    return window + self_.rank % runs_[level];
  }

  // The ranks that this one exchanges data with at `level`, in rising order and including itself:
  // within its run, those at the same offset in each run of the level below.
  [[nodiscard]] std::vector<int> partners(size_t level) const {
    if (level == 0) return {self_.rank};
    const int first = self_.rank - self_.rank % runs_[level] + self_.rank % runs_[level - 1];
    std::vector<int> ranks;
    for (int at = 0; at < runs_[level]; at += runs_[level - 1]) ranks.push_back(first + at);
    return ranks;
  }

  // Visits each partner with the window, one level down, that holds its part. Starting with the
  // next one keeps ranks from all converging on the first, and leaves ourselves for last.
  template <class Visit>
  void for_partners(size_t level, int window, const Visit& visit) const {
    std::vector<int> ranks = partners(level);
    std::ranges::rotate(ranks, std::ranges::upper_bound(ranks, self_.rank));
    for (const int rank : ranks) {
      const int below = window + rank % runs_[level] - rank % runs_[level - 1];
      if (below < parts_) visit(rank, below);
    }
  }

  template <class DestinationsOf>
  void sum_up(const DestinationsOf& of_result) {
    for (int window = 0; window < parts_; window += own_.size) {
      const int part = own_part(top(), window);
      reduce(top(), window,
             larger_.size > 0 ? Operands{partial(larger_.rank_for(part))} : of_result(part));
    }
  }

  void reduce(size_t level, int window, const Operands& destinations) {
    if (level > 0) {
      for_partners(level, window, [&](int partner, int below) {
        if (level > 1) return reduce(level - 1, below, {partial(partner)});
        if (partner != self_.rank) contribute(plan_, self_, below, {partner});
      });
      plan_.next_stage();
    }
    const int part = own_part(level, window);
    if (part >= parts_) return;
    Operands sources = contributions(self_, part, partners(level));
    if (level > 1) std::ranges::transform(partners(level), sources.begin(), partial);
    if (level == top() && smaller_.size > 0) sources.push_back(partial(smaller_.rank_for(part)));
    plan_.fold_part(part, sources, destinations);
    plan_.next_stage();
  }

  // The destinations for a finished part: this rank's output, and its partners at `level` and
  // below.
  [[nodiscard]] Operands spread(size_t level, int part) const {
    Operands destinations{output(part)};
    for (; level > 0; --level) {
      for (const int rank : partners(level)) {
        if (rank != self_.rank) destinations.push_back(peer(rank));
      }
    }
    return destinations;
  }

  [[nodiscard]] Operands spread_from_top(int part) const {
    const Operands within_block = spread(top(), part);
    return smaller_.size > 0 ? within_block + peer(smaller_.rank_for(part)) : within_block;
  }

  // Receives the other parts of a window, and forwards them to the partners of lower levels. This
  // rank's own part of the window must have been sent already.
  void gather(size_t level, int window) {
    plan_.next_stage();
    if (level == 0) return;
    gather(level - 1, own_part(level, window) - self_.rank % runs_[level - 1]);
    for_partners(level, window, [&](int partner, int below) {
      if (partner == self_.rank) return;
      plan_.copy(peer(partner), spread(level - 1, own_part(level - 1, below)));
      if (level > 1) gather(level - 1, below);
    });
    plan_.next_stage();
  }

  PlanBuilder& plan_;
  const PlanRequest& self_;
  int parts_;
  Block larger_;
  Block own_;
  Block smaller_;
  std::vector<int> runs_{1};  // The ranks in a run, by level.
};

int parts_for(const PlanRequest& self) {
  if (self.collective == Collective::kReduceScatter) return self.ranks;
  const int all = largest_block_of(self.ranks);
  // The root needs a link from each rank that finishes a part, so a reduce uses few parts.
  return self.collective == Collective::kReduce ? std::min(all, first_run_for(self.hosts())) : all;
}

Plan plan_pairwise(const PlanRequest& self) {
  const int parts = parts_for(self);
  PlanBuilder plan(is_in_place(self.collective) ? parts : 1);
  plan.expect_partials();
  Levels levels(plan, self, parts);
  switch (self.collective) {
      // clang-format off
    case Collective::kAllReduce:     levels.all_reduce(); break;
    case Collective::kReduceScatter: levels.reduce_scatter(); break;
    default:                         levels.reduce_to_root(); break;
      // clang-format on
  }
  return plan.finish();
}

bool supports(Collective collective, const Hosts& hosts) {
  return hosts.ranks() > 1 && reduces(collective);
}

CriticalPath critical_path(const PlanRequest& /*self*/) { return {}; }

}  // namespace

const AlgorithmDescriptor kPairwiseAlgorithm{.supports = supports,
                                             .plan = plan_pairwise,
                                             .critical_path = critical_path,
                                             .is_reproducible = true,
                                             .sends_to_self = true,
                                             .is_only_for_reproducible_sums = true};

}  // namespace mycoll
