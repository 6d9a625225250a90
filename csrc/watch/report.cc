#include "watch/report.h"

#include <algorithm>
#include <iomanip>
#include <set>

#include "base/text.h"

namespace mycoll {
namespace {

using Ranks = std::vector<int>;

class Reporter {
 public:
  Reporter(const RollCall& roll, const Roster& roster, const std::vector<Process>& processes)
      : roll_(roll),
        incident_(roll.concern.incident),
        roster_(roster),
        processes_(processes),
        answers_(roll.by_rank()),
        silent_(roll.answered.outsiders()),
        subject_(roll.concern.subject().call()) {}

  [[nodiscard]] Report on_mismatch() const {
    std::vector<std::pair<Answer, Ranks>> camps = grouped([](Answer& answer) {
      if (answer.standing == Standing::kWaiting) answer.standing = Standing::kMade;
      if (answer.standing == Standing::kBehind) answer.call = {};
      return answer.standing != Standing::kMade || answer.call.has_call();
    });
    const auto has_made = [](const auto& camp) { return camp.first.standing == Standing::kMade; };
    const bool spans_orders = !subject_.lead_over(incident_.theirs.call());
    if (!subject_.is_numbered() || (std::ranges::count_if(camps, has_made) < 2 && !spans_orders)) {
      return {on_pair()};
    }

    // The odd ones out come first.
    std::ranges::stable_sort(camps, {}, [&](const auto& camp) {
      return std::pair(!has_made(camp), camp.second.size());
    });
    std::string text;
    for (const auto& [answer, ranks] : camps) {
      append_item(text, concat(roster_.names(ranks), ": ", what_was_called(answer)), "; ");
    }
    Ranks unlisted = roll_.answered.members();
    std::erase_if(unlisted, [&](int rank) { return answers_[rank].has_value(); });
    if (!unlisted.empty()) text += concat("; ", roster_.names(unlisted), ": yet other calls");
    if (!silent_.empty()) text += concat("; ", roster_.names(silent_), ": no answer");
    return {concat("ranks disagree on ", describe_place(roll_.concern.subject()), ": ", text)};
  }

  [[nodiscard]] Report on_departure() const {
    Ranks departed = those([](const Answer& answer) { return answer.is_departed(); });
    if (incident_.peer == kAnyRank) {
      return {concat("no rank is left to send ", finder(), ' ', describe(incident_.ours),
                     accounts_of(departed)),
              departed};
    }
    // A rank that leaves in good order may only be reacting to one that did not.
    const Ranks exited = those_who(Standing::kExited);
    const int culprit = exited.empty() || has(exited, incident_.peer) ? incident_.peer : exited[0];
    const std::optional<Answer>& answer = answers_[culprit];
    const std::string context = concat(" while ", finder(), " waited for ",
                                       culprit == incident_.peer ? "it" : name(incident_.peer),
                                       " in ", describe(incident_.ours));
    if (!answer || !answer->is_departed()) {
      const Ranks missing = joined(joined(departed, silent_), {culprit});
      return {concat(name(culprit), ' ', roll_.detail, context, accounts_of(missing)), missing};
    }
    Report report{"", departed};
    std::erase(departed, culprit);
    report.text =
        concat(name(culprit), ' ', fate_in(*answer), context, ". It was ", whereabouts({culprit}),
               ", and ", last_call_in(*answer, true), accounts_of(departed));
    return report;
  }

  [[nodiscard]] Report on_timeout() const {
    const auto [missing, involved] = subject_.is_message() ? trace_message() : find_absent();
    std::string text =
        concat(finder(), " reached the timeout of ", in_seconds(Duration(roll_.concern.timeout_ns)),
               " s waiting for ", missing.empty() ? name(incident_.peer) : roster_.names(missing),
               " in ", describe(incident_.ours));
    if (!roll_.detail.empty()) {
      text += concat(", and had not yet reached ", name(incident_.peer), " (", roll_.detail, ')');
    }
    text += involved.empty() && !subject_.is_message()
                ? ". Every rank has made that call and answers, so data does not get through"
                : accounts_of(involved);
    return {text, missing};
  }

 private:
  struct Blame {
    Ranks missing;
    Ranks involved;  // Those, and the ranks that they hold up on the way to us.
  };

  [[nodiscard]] Blame find_absent() const {
    const Ranks absent = joined(
        silent_, those([&](const Answer& answer) {
          const bool took_part = answer.call.call().lead_over(subject_) >= 0;
          return answer.standing == Standing::kBehind || answer.standing == Standing::kExited ||
                 (answer.standing == Standing::kLeft && !took_part);
        }));
    const Ranks elsewhere = those_who(Standing::kElsewhere);
    if (!absent.empty()) return {absent, joined(absent, elsewhere)};
    if (!elsewhere.empty()) return {elsewhere, elsewhere};
    const Ranks enqueued = subject_.order == Order::kCuda ? those_who(Standing::kMade) : Ranks();
    return {enqueued, enqueued};
  }

  // Follows ranks that wait for the next one's message to the one that does not.
  [[nodiscard]] Blame trace_message() const {
    std::set<int> chain;
    int end = incident_.peer;
    while (end != kAnyRank && chain.insert(end).second) {
      const std::optional<Answer>& answer = answers_[end];
      if (!answer || answer->standing != Standing::kElsewhere) break;
      if (!answer->call.call().is_message()) break;
      if (answer->peer != roll_.concern.finder) end = answer->peer;
    }
    // The chain may end in a collective, or in a receive from anyone.
    const bool is_held_up = end == kAnyRank || has(those_who(Standing::kElsewhere), end);
    Ranks missing = is_held_up || has(silent_, end) ? silent_ : Ranks();
    if (missing.empty() && is_held_up) missing = those_who(Standing::kBehind);
    if (missing.empty() && end != kAnyRank) missing = {end};
    return {missing, joined(joined(silent_, missing), {chain.begin(), chain.end()})};
  }

  // For sizes that only two ranks know, and where the others' answers add nothing.
  [[nodiscard]] std::string on_pair() const {
    if (incident_.ours.identity != incident_.theirs.identity || !subject_.is_numbered()) {
      return concat("ranks disagree: ", finder(), " is in ", describe(incident_.ours), ", but ",
                    name(incident_.peer), " is in ", describe(incident_.theirs));
    }
    const auto count_in = [&](const Signature& side) {
      return side.bytes / size_of(subject_.dtype);
    };
    return concat("ranks disagree on ", describe_place(incident_.ours), ": ", name(incident_.peer),
                  ": ", describe_work(incident_.theirs), " in a part for which ", finder(),
                  " expects ", count_in(incident_.ours));
  }

  static std::string what_was_called(const Answer& answer) {
    if (answer.is_departed()) return fate_in(answer);
    if (answer.standing == Standing::kMade) return describe_work(answer.call);
    if (answer.standing == Standing::kBehind) return "not there yet";
    return concat("instead in ", describe(answer.call));
  }

  // A sentence, if there are any, with a clause for each group of ranks that stand alike.
  [[nodiscard]] std::string accounts_of(const Ranks& ranks) const {
    std::string text;
    const auto add = [&](Ranks group, const auto& account) {
      std::erase_if(group, [&](int rank) { return !has(ranks, rank); });
      if (group.empty()) return;
      append_item(
          text,
          concat(roster_.names(group), " (", whereabouts(group), ") ", account(group.size() == 1)),
          "; ");
    };
    add(silent_, [](bool is_one) {
      return is_one ? "does not answer, and so is stopped or cut off"
                    : "do not answer, and so are stopped or cut off";
    });
    for (const auto& camp : grouped([](const Answer& /*answer*/) { return true; })) {
      add(camp.second, [&](bool is_one) { return account_of(camp.first, is_one); });
    }
    if (!text.empty()) text[0] = 'R';
    return text.empty() ? "" : ". " + text;
  }

  [[nodiscard]] std::string account_of(const Answer& answer, bool is_one) const {
    const char* const be = is_one ? "is" : "are";
    const char* const have = is_one ? "has" : "have";
    if (answer.is_departed())
      return concat(fate_in(answer), ", and ", last_call_in(answer, is_one));
    if (answer.standing == Standing::kBehind) {
      return concat(subject_.is_message() ? concat(be, " waiting in no call")
                                          : concat(have, " not made that call"),
                    ", and ", last_call_in(answer, is_one));
    }
    if (answer.standing != Standing::kMade)
      return concat(be, " waiting in ", describe(answer.call));
    if (subject_.order != Order::kCuda) return concat(have, " finished that call");
    return concat(have, " enqueued that call, but the GPU is not in it");
  }

  static const char* fate_in(const Answer& answer) {
    return answer.standing == Standing::kLeft ? "left the group" : "exited";
  }

  static std::string last_call_in(const Answer& answer, bool is_one) {
    const bool is_exact = !answer.is_departed() || answer.is_exact != 0;
    if (!answer.call.has_call())
      return is_exact ? "never made a call" : "was not seen to make a call";
    return concat(is_one ? "its" : "their", is_exact ? " last" : " last known", " call was ",
                  describe(answer.call));
  }

  [[nodiscard]] std::string whereabouts(const Ranks& ranks) const {
    constexpr size_t kMostNamed = 4;
    const Process& first = processes_[ranks[0]];
    if (ranks.size() == 1) return concat("pid ", first.pid, " on ", first.host);
    std::set<std::string> hosts;
    for (const int rank : ranks) hosts.insert(processes_[rank].host);
    if (hosts.size() > kMostNamed) return concat("on ", hosts.size(), " hosts");
    std::string text;
    for (const std::string& host : hosts) append_item(text, host, ", ");
    return "on " + text;
  }

  // The ranks that gave each answer. `admit` may blur an answer, so that it falls in with others.
  template <class Admit>
  [[nodiscard]] std::vector<std::pair<Answer, Ranks>> grouped(const Admit& admit) const {
    std::map<Answer, Ranks> groups;
    for (int rank = 0; rank < roster_.ranks; ++rank) {
      std::optional<Answer> answer = answers_[rank];
      if (answer && admit(*answer)) groups[*answer].push_back(rank);
    }
    return {groups.begin(), groups.end()};
  }

  template <class Test>
  [[nodiscard]] Ranks those(const Test& test) const {
    Ranks ranks;
    for (int rank = 0; rank < roster_.ranks; ++rank) {
      const std::optional<Answer>& answer = answers_[rank];
      if (answer && test(*answer)) ranks.push_back(rank);
    }
    return ranks;
  }
  [[nodiscard]] Ranks those_who(Standing standing) const {
    return those([&](const Answer& answer) { return answer.standing == standing; });
  }

  static bool has(const Ranks& ranks, int rank) { return std::ranges::binary_search(ranks, rank); }
  static Ranks joined(const Ranks& some, const Ranks& others) {
    Ranks all;
    std::ranges::set_union(some, others, std::back_inserter(all));
    return all;
  }

  [[nodiscard]] std::string name(int rank) const { return roster_.name(rank); }
  [[nodiscard]] std::string finder() const { return name(roll_.concern.finder); }

  const RollCall& roll_;
  const Incident& incident_;
  const Roster& roster_;
  const std::vector<Process>& processes_;
  std::vector<std::optional<Answer>> answers_;
  Ranks silent_;
  CallIdentity subject_;
};

}  // namespace

Report report_on(const RollCall& roll, const Roster& roster,
                 const std::vector<Process>& processes) {
  const Reporter reporter(roll, roster, processes);
  const Trouble trouble = roll.concern.incident.trouble;
  if (trouble == Trouble::kMismatch) return reporter.on_mismatch();
  return trouble == Trouble::kPeerGone ? reporter.on_departure() : reporter.on_timeout();
}

std::string list_calls(const std::vector<CallRecord>& records) {
  const auto seconds = [](Duration time) {
    return concat(std::fixed, std::setprecision(6), in_seconds(time), " s");
  };
  const Clock::time_point now = Clock::now();
  std::string text;
  for (const CallRecord& record : records) {
    const bool is_cuda = record.summary.call().order == Order::kCuda;
    const std::string unended = is_cuda ? "enqueued" : "unfinished";
    text += concat("\n  ", seconds(now - record.began), " ago: ", describe(record.summary), " (",
                   record.took ? "took " + seconds(*record.took) : unended, ')');
  }
  return text;
}

}  // namespace mycoll
