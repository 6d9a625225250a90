#include "engine/membership/shrink_agreement.h"

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>
#include <thread>

#include "base/interrupt.h"
#include "base/text.h"

namespace mycoll {
namespace {

using namespace std::chrono_literals;

// In place of a rank at the start of a line.
constexpr int kVerdict = -1;

// The other side's calls time out no later than a timeout after ours, and its report takes a second
// more.
constexpr Duration kTimeForOtherSidesReport = 2s;

std::string line_of(int author, const std::set<int>& excluded) {
  std::string line = concat(author);
  for (const int rank : excluded) line += concat(' ', rank);
  return line + '\n';
}

}  // namespace

struct ShrinkAgreement::Ledger {
  Ledger(const std::string& text, int ranks) {
    for (const std::string_view line : split(text, '\n')) {
      std::istringstream words{std::string(line)};
      int author = 0;
      if (!(words >> author)) continue;
      std::set<int> excluded;
      for (int rank = 0; words >> rank && rank >= 0 && rank < ranks;) excluded.insert(rank);
      if (author != kVerdict) {
        proposals[author] = std::move(excluded);
      } else if (!verdict) {
        verdict = std::move(excluded);
      }
    }
  }

  // The ranks that `excluded` keeps, but that have not proposed it.
  [[nodiscard]] std::set<int> absent_from(const std::set<int>& excluded, int ranks) const {
    std::set<int> absent;
    for (int rank = 0; rank < ranks; ++rank) {
      const auto theirs = proposals.find(rank);
      if (!excluded.contains(rank) && (theirs == proposals.end() || theirs->second != excluded))
        absent.insert(rank);
    }
    return absent;
  }

  std::map<int, std::set<int>> proposals;  // Each rank's latest.
  std::optional<std::set<int>> verdict;
};

void ShrinkAgreement::reach(Store& store, const Request& request) {
  const std::scoped_lock lock(reaching_);
  const InterruptWatch interrupt;
  // Every rank reads every proposal, so large groups must look rarely.
  const Duration longest_pause = 20ms + int64_t{members_.ranks} * members_.ranks * 50ns;
  Clock::time_point deadline = deadline_after(request.timeout);
  store.append(key(), line_of(members_.rank, request.excluded));
  for (Duration pause = 200us;; pause = std::min(2 * pause, longest_pause)) {
    // Before the store is read, since a rank may end as soon as it has seen the agreement.
    const Duration overdue = Clock::now() - deadline;
    std::set<int> ended;
    for (const int rank : members_.peers()) {
      if (!request.excluded.contains(rank) && request.has_ended(rank)) ended.insert(rank);
    }
    const Ledger ledger(store.peek(key()), members_.ranks);

    if (ledger.verdict && ledger.verdict->contains(members_.rank)) {
      throw Fault(
          concat("the group has already been shrunk without ", members_.name(members_.rank)));
    }
    if (ledger.verdict) {
      ++round_;
      left_out_ = *ledger.verdict;
      if (left_out_ == request.excluded) return;
      // The others have taken up an earlier proposal of ours, and come back when we do not join
      // them.
      deadline = deadline_after(std::min(request.timeout, Duration::max() / 2) * 2);
      store.append(key(), line_of(members_.rank, request.excluded));
      continue;
    }

    const std::set<int> absent = ledger.absent_from(request.excluded, members_.ranks);
    if (absent.empty() && !request.has_fault) {
      ++round_;
      return;
    }
    check_kept_ranks(request, ledger, ended);
    if (absent.empty() && (overdue > kTimeForOtherSidesReport || !may_be_outnumbered(request))) {
      store.append(key(), line_of(kVerdict, request.excluded));
      continue;
    }
    if (!absent.empty() && overdue > Duration::zero()) {
      fail(request, absent, concat("did not join in within ", in_seconds(request.timeout), " s"));
    }
    if (interrupt.is_due()) throw Fault("shrinking was interrupted");
    std::this_thread::sleep_for(pause);
  }
}

std::set<int> ShrinkAgreement::missing() const {
  const std::scoped_lock lock(mutex_);
  return missing_;
}

std::string ShrinkAgreement::key() const {
  return concat("mycoll/shrink/", group_id_, '/', round_);
}

void ShrinkAgreement::check_kept_ranks(const Request& request, const Ledger& ledger,
                                       const std::set<int>& ended) {
  if (!ended.empty()) fail(request, ended, "ended");
  std::set<int> lost;
  for (const auto& [author, excluded] : ledger.proposals) {
    if (request.excluded.contains(author) || author < 0 || author >= members_.ranks) continue;
    if (excluded.contains(members_.rank)) {
      lost.insert(author);
    } else {
      std::ranges::set_difference(excluded, request.excluded, std::inserter(lost, lost.end()));
    }
  }
  if (!lost.empty()) fail(request, lost, "cannot stay, by the lists that other ranks exclude");
}

bool ShrinkAgreement::may_be_outnumbered(const Request& request) const {
  const auto rivals = std::ranges::count_if(request.excluded, [&](int rank) {
    return !left_out_.contains(rank) && !request.has_ended(rank);
  });
  return rivals > members_.ranks - std::ssize(request.excluded);
}

void ShrinkAgreement::fail(const Request& request, const std::set<int>& lost,
                           const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  missing_.insert(request.excluded.begin(), request.excluded.end());
  missing_.insert(lost.begin(), lost.end());
  throw Fault(concat("the group cannot shrink yet: ", members_.names({lost.begin(), lost.end()}),
                     ' ', reason, "; try again without ",
                     members_.names({missing_.begin(), missing_.end()}),
                     ", which mycoll.missing_ranks() now returns"));
}

}  // namespace mycoll
