#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/pairwise.h"

namespace mycoll {

// Symbolic sums of ranks' contributions, for the checker. Each distinct expression is stored once
// and identified by a Term, so equal Terms mean the same order of additions and thus bitwise equal
// results. The Term of a single contribution is its rank.
class SumTerms {
 public:
  using Term = uint32_t;

  explicit SumTerms(int ranks) : ranks_(ranks) {}

  // The sum of `terms`, in the pairwise order in which a step combines its sources.
  Term sum_of(std::span<const Term> terms) {
    stack_.clear();
    for (uint32_t index = 0; index < terms.size(); ++index) {
      Term sum = terms[index];
      for (int left = sums_completed_by(index, terms.size()); left > 0; --left) {
        sum = add(stack_.back(), sum);
        stack_.pop_back();
      }
      stack_.push_back(sum);
    }
    return stack_.back();
  }

  [[nodiscard]] bool has_each_rank_once(Term term) const {
    std::vector<bool> is_seen(ranks_);
    uint32_t seen = 0;
    for (std::vector<Term> open{term}; !open.empty();) {
      const Term next = open.back();
      open.pop_back();
      if (next >= ranks_) {
        open.insert(open.end(), {sums_[next - ranks_].first, sums_[next - ranks_].second});
        continue;
      }
      if (is_seen[next]) return false;
      is_seen[next] = true;
      ++seen;
    }
    return seen == ranks_;
  }

  // The term as text, such as "((0+1)+2)". Sums nested deeper than `depth` are shown as "...".
  [[nodiscard]] std::string formula_of(Term term, int depth = 8) const {
    if (term < ranks_) return std::to_string(term);
    if (depth == 0) return "...";
    const auto& [left, right] = sums_[term - ranks_];
    return concat('(', formula_of(left, depth - 1), '+', formula_of(right, depth - 1), ')');
  }

 private:
  Term add(Term left, Term right) {
    const auto [entry, is_new] =
        numbers_.try_emplace(uint64_t{left} << 32 | right, ranks_ + sums_.size());
    if (is_new) sums_.emplace_back(left, right);
    return entry->second;
  }

  uint32_t ranks_;
  std::vector<std::pair<Term, Term>> sums_;
  std::unordered_map<uint64_t, Term> numbers_;
  std::vector<Term> stack_;
};

}  // namespace mycoll
