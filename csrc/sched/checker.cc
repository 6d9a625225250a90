#include "sched/checker.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "base/error.h"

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

enum class Form : uint8_t { kInput, kPartial, kResult };

// Slice `pass` of input part `part`, combined over `ranks`.
struct Value {
  Form form;
  int part;
  uint32_t pass;
  std::vector<int> ranks;
  std::string formula;  // Equal formulas give equal bits.
};

// What an output part must end up holding.
struct Goal {
  int input_part;
  std::optional<int> from;  // Empty for the reduction over all ranks.
};

class Simulation {
 public:
  Simulation(Collective collective, int root, std::span<const Plan> plans, uint32_t depth)
      : collective_(collective), root_(root), plans_(plans), depth_(depth), states_(plans.size()) {}

  void run() {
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
    for (const auto& [ends, slots] : links_) {
      expect(slots.empty(), "rank ", ends.second, " never reads a message from rank ", ends.first);
    }
    for (int rank = 0; rank < ranks(); ++rank) check_outputs(rank);
  }

 private:
  struct State {
    uint32_t pass = 0;
    size_t stage = 0;
    std::map<std::pair<int, uint32_t>, Value> outputs;  // By part and pass.
    std::set<int> heard_from;  // In a barrier's first pass, directly or not.
  };

  [[nodiscard]] int ranks() const { return static_cast<int>(plans_.size()); }

  // Enough to fill every link and to reuse its slots.
  [[nodiscard]] uint32_t passes() const { return depth_ + 2; }

  [[nodiscard]] bool finished(int rank) const {
    return plans_[rank].stage_count() == 0 || states_[rank].pass == passes();
  }

  // The rank that keeps `rank` from running its next stage, if any.
  std::optional<int> blocker(int rank) {
    const Plan& plan = plans_[rank];
    const size_t stage = states_[rank].stage;
    std::set<std::pair<int, int>> used;
    const auto link = [&](int from, int to) -> const std::deque<Value>& {
      expect(from != to && std::max(from, to) < ranks(), "rank ", rank, " names a bad peer");
      expect(used.emplace(from, to).second, "rank ", rank, " uses a link twice in stage ", stage);
      return links_[{from, to}];
    };
    for (const Step& step : plan.steps_of(stage)) {
      for (const Operand& source : plan.sources_of(stage, step)) {
        if (source.place == Place::kPeer && link(source.index, rank).empty()) return source.index;
      }
      for (const Operand& target : plan.destinations_of(stage, step)) {
        if (target.place == Place::kPeer && link(rank, target.index).size() == depth_) {
          return target.index;
        }
      }
    }
    return std::nullopt;
  }

  void run_stage(int rank) {
    const Plan& plan = plans_[rank];
    State& state = states_[rank];
    check_steps_are_independent(rank);
    for (const Step& step : plan.steps_of(state.stage)) {
      std::vector<Value> sources;
      for (const Operand& source : plan.sources_of(state.stage, step)) {
        sources.push_back(read(rank, source));
      }
      const std::span<const Operand> targets = plan.destinations_of(state.stage, step);
      expect(step.folds || sources.size() == 1, "rank ", rank, " copies from several sources");
      const Value value = step.folds ? fold(rank, sources, targets[0].partial) : sources[0];
      for (const Operand& target : targets) write(rank, target, value);
    }
    if (++state.stage == plan.stage_count()) {
      state.stage = 0;
      ++state.pass;
    }
  }

  void check_steps_are_independent(int rank) const {
    if (!is_in_place(collective_)) return;
    std::map<int, int> reader_of;
    const std::span<const Operand> operands = plans_[rank].operands_of(states_[rank].stage);
    for (const Operand& operand : operands) {
      if (operand.place == Place::kInput) reader_of[operand.index] = operand.step;
    }
    for (const Operand& operand : operands) {
      const auto reader = reader_of.find(operand.index);
      if (operand.place != Place::kOutput || reader == reader_of.end()) continue;
      expect(reader->second == operand.step, "rank ", rank, " reads and writes part ",
             operand.index, " in two steps of one stage");
    }
  }

  Value read(int rank, const Operand& source) {
    State& state = states_[rank];
    expect(source.place != Place::kOutput, "rank ", rank, " reads an output");
    if (source.place == Place::kInput) {
      expect(!is_in_place(collective_) || !state.outputs.contains({source.index, state.pass}),
             "rank ", rank, " reads part ", source.index, " after overwriting it");
      std::vector<int> ranks(state.heard_from.begin(), state.heard_from.end());
      ranks.push_back(rank);
      return {Form::kInput, source.index, state.pass, ranks, std::to_string(rank)};
    }
    std::deque<Value>& slots = links_[{source.index, rank}];
    Value value = std::move(slots.front());
    slots.pop_front();
    if (collective_ == Collective::kBarrier && state.pass == 0) {
      state.heard_from.insert(value.ranks.begin(), value.ranks.end());
      state.heard_from.erase(rank);
    }
    expect(value.pass == state.pass, "rank ", rank, " gets the wrong slice from rank ",
           source.index);
    expect((value.form == Form::kPartial) == source.partial, "ranks ", source.index, " and ", rank,
           " disagree on the width of a message");
    return value;
  }

  static Value fold(int rank, const std::vector<Value>& sources, bool stays_partial) {
    Value sum{
        stays_partial ? Form::kPartial : Form::kResult, sources[0].part, sources[0].pass, {}, ""};
    for (const Value& source : sources) {
      expect(source.form != Form::kResult, "rank ", rank, " would round a result a second time");
      expect(source.part == sum.part, "rank ", rank, " combines different parts");
      sum.ranks.insert(sum.ranks.end(), source.ranks.begin(), source.ranks.end());
      sum.formula =
          sum.formula.empty() ? source.formula : '(' + sum.formula + '+' + source.formula + ')';
    }
    return sum;
  }

  void write(int rank, const Operand& target, const Value& value) {
    State& state = states_[rank];
    expect(target.place != Place::kInput, "rank ", rank, " writes an input");
    expect((value.form == Form::kPartial) == target.partial, "rank ", rank,
           " writes a value in the wrong width");
    if (target.place == Place::kPeer) return links_[{rank, target.index}].push_back(value);
    if (collective_ == Collective::kBarrier) return;
    expect(state.outputs.emplace(std::pair{int{target.index}, state.pass}, value).second, "rank ",
           rank, " writes part ", target.index, " twice");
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
    expect(collective_ != Collective::kBarrier || std::ssize(state.heard_from) == ranks() - 1,
           "rank ", rank, " leaves the barrier without hearing from everyone");

    const std::vector<Goal> wanted = goals(rank);
    for (int part = 0; part < std::ssize(wanted); ++part) {
      for (uint32_t pass = 0; pass < passes(); ++pass) {
        const auto found = state.outputs.find({part, pass});
        expect(found != state.outputs.end(), "rank ", rank, " never writes part ", part);
        check_output(rank, part, wanted[part], found->second);
      }
    }
    expect(state.outputs.size() == wanted.size() * passes(), "rank ", rank,
           " writes a part that is not its output");
  }

  void check_output(int rank, int part, const Goal& goal, Value value) {
    std::vector<int> contributors(goal.from ? 1 : ranks());
    std::iota(contributors.begin(), contributors.end(), goal.from.value_or(0));
    std::ranges::sort(value.ranks);
    expect(value.part == goal.input_part && value.ranks == contributors &&
               value.form == (goal.from ? Form::kInput : Form::kResult),
           "rank ", rank, " has the wrong value in part ", part, ": ", value.formula, " of part ",
           value.part);
    if (goal.from) return;
    const std::string& first = formula_of_.emplace(value.part, value.formula).first->second;
    expect(first == value.formula, "ranks sum part ", part, " in different orders: ", first,
           " and ", value.formula);
  }

  Collective collective_;
  int root_;
  std::span<const Plan> plans_;
  uint32_t depth_;
  std::vector<State> states_;
  std::map<std::pair<int, int>, std::deque<Value>> links_;  // By sender and receiver.
  std::map<int, std::string> formula_of_;                   // By input part.
};

}  // namespace

std::optional<std::string> find_flaw(Collective collective, int root, std::span<const Plan> plans,
                                     uint32_t depth) {
  try {
    Simulation(collective, root, plans, depth).run();
    return std::nullopt;
  } catch (const Flaw& flaw) {
    return flaw.what();
  }
}

}  // namespace mycoll
