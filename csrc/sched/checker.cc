#include "sched/checker.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "sched/algorithms/algorithms.h"
#include "sched/sum_terms.h"

namespace mycoll {
namespace {

class Flaw : public Error {
 public:
  using Error::Error;
};

template <class... Pieces>
void expect(bool condition, const Pieces&... flaw) {
  if (!condition) throw Flaw(concat(flaw...));
}

enum class Form : uint8_t { kNothing, kInput, kPartial, kResult };

// The symbolic content of a message or an output: slice `pass` of input part `part`, summed over
// the ranks in `term`.
struct Value {
  SumTerms::Term term = 0;
  uint16_t part = 0;
  uint8_t pass = 0;
  Form form = Form::kNothing;
};

// The unread messages on one direction of a link, oldest first.
struct Queue {
  std::array<Value, kSlotDepth> values;
  uint32_t size = 0;
};

// A bit for each rank.
using RankBits = std::vector<uint64_t>;

// What an output part must end up holding.
struct Goal {
  int input_part;
  std::optional<int> from;  // The rank whose input it is. Empty for the reduction over all ranks.
};

class SymbolicRun {
 public:
  SymbolicRun(Collective collective, int root, std::span<const Plan> plans, uint32_t depth)
      : collective_(collective),
        root_(root),
        plans_(plans),
        depth_(depth),
        terms_(ranks()),
        states_(plans.size()),
        links_(plans.size() * plans.size()) {}

  void run() {
    for (int rank = 0; rank < ranks(); ++rank) prepare(rank);
    for (bool moved = true; moved;) {
      moved = false;
      for (int rank = 0; rank < ranks(); ++rank) {
        while (!finished(rank) && !blocker(rank)) {
          run_stage(rank);
          moved = true;
        }
      }
    }
    for (int rank = 0; rank < ranks(); ++rank) {
      if (finished(rank)) continue;
      throw Flaw(concat("deadlock: rank ", rank, " waits for rank ", blocker(rank).value_or(-1),
                        " in stage ", states_[rank].stage));
    }
    for (size_t at = 0; at < links_.size(); ++at) {
      expect(links_[at].size == 0, "rank ", at % ranks(), " never reads a message from rank ",
             at / ranks());
    }
    for (int rank = 0; rank < ranks(); ++rank) check_outputs(rank);
    if (descriptor_of(plans_[0].algorithm).is_reproducible) check_order();
  }

 private:
  struct State {
    uint8_t pass = 0;
    size_t stage = 0;
    std::vector<Goal> goals;
    std::vector<Value> outputs;  // By part, then pass.
    RankBits heard_from;  // The ranks heard from, directly or not, in a barrier's first pass.
  };

  [[nodiscard]] int ranks() const { return static_cast<int>(plans_.size()); }
  Queue& link(int from, int to) { return links_[size_t{1} * from * ranks() + to]; }

  // How many passes to run: enough to fill every link and to reuse its slots.
  [[nodiscard]] uint32_t passes() const { return depth_ + 2; }

  [[nodiscard]] bool finished(int rank) const {
    return plans_[rank].stage_count() == 0 || states_[rank].pass == passes();
  }

  void prepare(int rank) {
    State& state = states_[rank];
    state.goals = goals(rank);
    state.outputs.resize(state.goals.size() * passes());
    state.heard_from.resize(ceil_div(ranks(), 64));
    state.heard_from[rank / 64] = uint64_t{1} << rank % 64;
    for (size_t stage = 0; stage < plans_[rank].stage_count(); ++stage) {
      check_steps_are_independent(rank, stage);
    }
  }

  void check_steps_are_independent(int rank, size_t stage) const {
    const Plan& plan = plans_[rank];
    std::vector<std::pair<int, bool>> links;
    std::map<int, int> reader_of;
    for (const Step& step : plan.steps_of(stage)) {
      for (const Operand& source : plan.sources_of(stage, step)) {
        if (source.kind == OperandKind::kPeer) links.emplace_back(source.index, true);
        if (source.kind == OperandKind::kInput && is_in_place(collective_))
          reader_of[source.index] = source.step;
      }
      for (const Operand& target : plan.destinations_of(stage, step)) {
        if (target.kind == OperandKind::kPeer) links.emplace_back(target.index, false);
      }
    }
    std::ranges::sort(links);
    expect(links.empty() || links.back().first < ranks(), "rank ", rank, " names a bad peer");
    expect(std::ranges::adjacent_find(links) == links.end(), "rank ", rank,
           " uses a link twice in stage ", stage);
    for (const Operand& operand : plan.operands_of(stage)) {
      const auto reader = reader_of.find(operand.index);
      if (operand.kind != OperandKind::kOutput || reader == reader_of.end()) continue;
      expect(reader->second == operand.step, "rank ", rank, " reads and writes part ",
             operand.index, " in two steps of one stage");
    }
  }

  // The rank that keeps `rank` from running its next stage, if any.
  std::optional<int> blocker(int rank) {
    const Plan& plan = plans_[rank];
    const size_t stage = states_[rank].stage;
    for (const Step& step : plan.steps_of(stage)) {
      for (const Operand& source : plan.sources_of(stage, step)) {
        if (source.kind == OperandKind::kPeer && link(source.index, rank).size == 0)
          return source.index;
      }
      for (const Operand& target : plan.destinations_of(stage, step)) {
        if (target.kind == OperandKind::kPeer && link(rank, target.index).size == depth_) {
          return target.index;
        }
      }
    }
    return std::nullopt;
  }

  void run_stage(int rank) {
    const Plan& plan = plans_[rank];
    State& state = states_[rank];
    for (const Step& step : plan.steps_of(state.stage)) {
      sources_.clear();
      for (const Operand& source : plan.sources_of(state.stage, step)) {
        sources_.push_back(read(rank, source));
      }
      const std::span<const Operand> targets = plan.destinations_of(state.stage, step);
      expect(step.folds || sources_.size() == 1, "rank ", rank, " copies from several sources");
      const Value value = step.folds ? fold(rank, targets[0].partial) : sources_[0];
      const Operand& extent = plan.operands_of(state.stage)[step.extent];
      expect(extent.kind != OperandKind::kInput || extent.index == value.part, "rank ", rank,
             " takes a step's length from another part");
      for (const Operand& target : targets) write(rank, target, value);
    }
    if (++state.stage == plan.stage_count()) {
      state.stage = 0;
      ++state.pass;
    }
  }

  // The value of an output part in the rank's current pass. Null if the rank has no such output.
  Value* output_of(int rank, size_t part) {
    State& state = states_[rank];
    return part < state.goals.size() ? &state.outputs[part * passes() + state.pass] : nullptr;
  }

  Value read(int rank, const Operand& source) {
    State& state = states_[rank];
    // In a barrier's first pass, a value's term indexes `news_`: the set of ranks that its sender
    // had heard from.
    const bool tracks_barrier = collective_ == Collective::kBarrier && state.pass == 0;
    expect(source.kind != OperandKind::kOutput, "rank ", rank, " reads an output");
    if (source.kind == OperandKind::kInput) {
      const Value* output = is_in_place(collective_) ? output_of(rank, source.index) : nullptr;
      expect(output == nullptr || output->form == Form::kNothing, "rank ", rank, " reads part ",
             source.index, " after overwriting it");
      if (tracks_barrier) heard_sets_.push_back(state.heard_from);
      const auto term = static_cast<SumTerms::Term>(tracks_barrier ? heard_sets_.size() - 1 : rank);
      return {term, source.index, state.pass, Form::kInput};
    }
    Queue& queue = link(source.index, rank);
    const Value value = queue.values[0];
    std::shift_left(queue.values.begin(), queue.values.end(), 1);
    --queue.size;
    expect(value.pass == state.pass, "rank ", rank, " gets the wrong slice from rank ",
           source.index);
    expect((value.form == Form::kPartial) == source.partial, "ranks ", source.index, " and ", rank,
           " disagree on the width of a message");
    if (tracks_barrier) {
      std::ranges::transform(state.heard_from, heard_sets_.at(value.term), state.heard_from.begin(),
                             std::bit_or());
    }
    return value;
  }

  Value fold(int rank, bool stays_partial) {
    const Value& first = sources_[0];
    summands_.clear();
    for (const Value& source : sources_) {
      expect(source.form != Form::kResult, "rank ", rank, " would round a result a second time");
      expect(source.part == first.part, "rank ", rank, " combines different parts");
      summands_.push_back(source.term);
    }
    return {terms_.sum_of(summands_), first.part, first.pass,
            stays_partial ? Form::kPartial : Form::kResult};
  }

  void write(int rank, const Operand& target, const Value& value) {
    expect(target.kind != OperandKind::kInput, "rank ", rank, " writes an input");
    expect((value.form == Form::kPartial) == target.partial, "rank ", rank,
           " writes a value in the wrong width");
    if (target.kind == OperandKind::kPeer) {
      Queue& queue = link(rank, target.index);
      queue.values.at(queue.size++) = value;
    } else if (collective_ != Collective::kBarrier) {
      Value* output = output_of(rank, target.index);
      if (output == nullptr)
        throw Flaw(concat("rank ", rank, " writes a part that is not its output"));
      expect(output->form == Form::kNothing, "rank ", rank, " writes part ", target.index,
             " twice");
      *output = value;
    }
  }

  [[nodiscard]] std::vector<Goal> goals(int rank) const {
    std::vector<Goal> all;
    const auto for_parts = [&](int count, auto goal_of) {
      for (int part = 0; part < count; ++part) all.push_back(goal_of(part));
    };
    const bool is_root = rank == root_;
    const int chunks = plans_[rank].chunks;
    switch (collective_) {
      case Collective::kAllReduce:
      case Collective::kReduce:
        if (has_root(collective_) && !is_root) break;
        for_parts(chunks, [](int part) { return Goal{part, std::nullopt}; });
        break;
      case Collective::kBroadcast:
        if (!is_root) for_parts(chunks, [&](int part) { return Goal{part, root_}; });
        break;
      case Collective::kAllGather:
      case Collective::kGather:
        if (has_root(collective_) && !is_root) break;
        for_parts(ranks(), [](int part) { return Goal{0, part}; });
        break;
      case Collective::kReduceScatter:
        return {{rank, std::nullopt}};
      case Collective::kScatter:
        return {{rank, root_}};
      case Collective::kAllToAll:
        for_parts(ranks(), [&](int part) { return Goal{rank, part}; });
        break;
      default:
        break;
    }
    return all;
  }

  void check_outputs(int rank) {
    const State& state = states_[rank];
    expect(plans_[rank].chunks == plans_[0].chunks &&
               plans_[rank].has_partials == plans_[0].has_partials,
           "rank ", rank, " cuts the buffer differently");
    int heard_from = 0;
    for (const uint64_t word : state.heard_from) heard_from += std::popcount(word);
    expect(collective_ != Collective::kBarrier || heard_from == ranks(), "rank ", rank,
           " leaves the barrier without hearing from everyone");
    for (size_t at = 0; at < state.outputs.size(); ++at) {
      check_output(rank, at / passes(), state.outputs[at]);
    }
  }

  void check_output(int rank, size_t part, const Value& value) {
    const Goal& goal = states_[rank].goals[part];
    expect(value.form != Form::kNothing, "rank ", rank, " never writes part ", part);
    const bool is_right = goal.from
                              ? value.form == Form::kInput && std::cmp_equal(value.term, *goal.from)
                              : value.form == Form::kResult && is_complete(value.term);
    if (!is_right || value.part != goal.input_part) {
      throw Flaw(concat("rank ", rank, " has the wrong value in part ", part, ": ",
                        terms_.formula_of(value.term), " of part ", value.part));
    }
    if (goal.from) return;
    const SumTerms::Term first = sum_in_.try_emplace(value.part, value.term).first->second;
    if (first != value.term) {
      throw Flaw(concat("ranks sum part ", part, " in different orders: ", terms_.formula_of(first),
                        " and ", terms_.formula_of(value.term)));
    }
  }

  bool is_complete(SumTerms::Term term) {
    if (!complete_.contains(term) && terms_.has_each_rank_once(term)) complete_.insert(term);
    return complete_.contains(term);
  }

  void check_order() {
    std::vector<SumTerms::Term> everyone(ranks());
    std::iota(everyone.begin(), everyone.end(), 0);
    const SumTerms::Term pairwise = terms_.sum_of(everyone);
    for (const auto& [part, term] : sum_in_) {
      if (term == pairwise) continue;
      throw Flaw(
          concat("part ", part, " is summed as ", terms_.formula_of(term), ", not pairwise"));
    }
  }

  Collective collective_;
  int root_;
  std::span<const Plan> plans_;
  uint32_t depth_;
  SumTerms terms_;
  std::vector<State> states_;
  std::vector<Queue> links_;  // By sender, then receiver.
  std::vector<RankBits> heard_sets_;
  std::set<SumTerms::Term> complete_;
  std::map<int, SumTerms::Term> sum_in_;  // By input part.

  // Scratch space for the step being run.
  std::vector<Value> sources_;
  std::vector<SumTerms::Term> summands_;
};

}  // namespace

std::optional<std::string> find_flaw(Collective collective, int root, std::span<const Plan> plans,
                                     uint32_t depth) {
  try {
    SymbolicRun(collective, root, plans, depth).run();
    return std::nullopt;
  } catch (const Flaw& flaw) {
    return flaw.what();
  }
}

}  // namespace mycoll
