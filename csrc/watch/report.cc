#include "watch/report.h"

#include <algorithm>
#include <iomanip>
#include <set>

#include "base/text.h"

namespace mycoll {
namespace {

using Ranks = std::vector<int>;

class ReportWriter {
 public:
  ReportWriter(const StatusQuery& query, const GroupRanks& members,
               const std::vector<Process>& processes)
      : query_(query),
        error_(query.cause.error),
        members_(members),
        processes_(processes),
        replies_(query.by_rank()),
        silent_(query.replied.non_members()),
        subject_(query.cause.subject().call()) {}

  [[nodiscard]] Report on_mismatch() const {
    std::vector<std::pair<QueryReply, Ranks>> by_reply = grouped([](QueryReply& reply) {
      if (reply.state == RankState::kWaiting) reply.state = RankState::kMade;
      if (reply.state == RankState::kBehind) reply.call = {};
      return reply.state != RankState::kMade || reply.call.has_call();
    });
    const auto has_made = [](const auto& entry) { return entry.first.state == RankState::kMade; };
    const bool spans_sequences = !subject_.lead_over(error_.theirs.call());
    if (!subject_.is_numbered() ||
        (std::ranges::count_if(by_reply, has_made) < 2 && !spans_sequences)) {
      return {on_pair()};
    }

    // List the ranks that have made the call first, smallest group first: it is the likely culprit.
    std::ranges::stable_sort(by_reply, {}, [&](const auto& entry) {
      return std::pair(!has_made(entry), entry.second.size());
    });
    std::string text;
    for (const auto& [reply, ranks] : by_reply) {
      append_item(text, concat(members_.names(ranks), ": ", what_was_called(reply)), "; ");
    }
    Ranks unlisted = query_.replied.members();
    std::erase_if(unlisted, [&](int rank) { return replies_[rank].has_value(); });
    if (!unlisted.empty()) text += concat("; ", members_.names(unlisted), ": yet other calls");
    if (!silent_.empty()) text += concat("; ", members_.names(silent_), ": no answer");
    return {concat("ranks disagree on ", describe_position(query_.cause.subject()), ": ", text)};
  }

  [[nodiscard]] Report on_departure() const {
    Ranks departed = those([](const QueryReply& reply) { return reply.is_departed(); });
    if (error_.peer == kAnyRank) {
      return {concat("no rank is left to send ", reporter(), ' ', describe(error_.ours),
                     describe_ranks(departed)),
              departed};
    }
    // Blame a rank that exited, if any: one that left in good order may only have reacted to that.
    const Ranks exited = those_who(RankState::kExited);
    const int culprit = exited.empty() || has(exited, error_.peer) ? error_.peer : exited[0];
    const std::optional<QueryReply>& reply = replies_[culprit];
    const std::string context =
        concat(" while ", reporter(), " waited for ",
               culprit == error_.peer ? "it" : name(error_.peer), " in ", describe(error_.ours));
    if (!reply || !reply->is_departed()) {
      const Ranks missing = joined(joined(departed, silent_), {culprit});
      return {concat(name(culprit), ' ', query_.detail, context, describe_ranks(missing)), missing};
    }
    Report report{"", departed};
    std::erase(departed, culprit);
    report.text =
        concat(name(culprit), ' ', loss_in(*reply), context, ". It was ", locations_of({culprit}),
               ", and ", last_call_in(*reply, true), describe_ranks(departed));
    return report;
  }

  [[nodiscard]] Report on_timeout() const {
    const auto [missing, involved] = subject_.is_message() ? trace_message() : find_absent();
    std::string text = concat(reporter(), " reached the timeout of ",
                              in_seconds(Duration(query_.cause.timeout_ns)), " s waiting for ",
                              missing.empty() ? name(error_.peer) : members_.names(missing), " in ",
                              describe(error_.ours));
    if (!query_.detail.empty()) {
      text += concat(", and had not yet reached ", name(error_.peer), " (", query_.detail, ')');
    }
    text += involved.empty() && !subject_.is_message()
                ? ". Every rank has made that call and answers, so data does not get through"
                : describe_ranks(involved);
    if (const Ranks answering = query_.replied.members(); answering.size() < silent_.size()) {
      text += concat(". Most of the group is silent, so more likely ", members_.names(answering),
                     answering.size() == 1 ? " is" : " are", " cut off");
    }
    text += advise_on_cuda_stalls(missing);
    return {.text = text, .missing = missing, .is_timeout = true};
  }

 private:
  struct Blame {
    Ranks missing;
    Ranks involved;  // `missing`, and the ranks that they hold up on the way to the finder.
  };

  // A correct program can deadlock inside CUDA, behind a call that waits for its peer. Returns a
  // sentence to append if that may have happened on some of the `blamed` ranks.
  [[nodiscard]] std::string advise_on_cuda_stalls(const Ranks& blamed) const {
    Ranks ranks =
        those([](const QueryReply& reply) { return !reply.is_departed() && reply.value != 0; });
    std::erase_if(ranks, [&](int rank) { return !has(blamed, rank); });
    if (ranks.empty()) return "";
    return concat(". A CUDA call of ", members_.names(ranks), " is waiting for its peer, and ",
                  kCudaStallAdvice);
  }

  // For a collective's timeout: blames the ranks that are silent or have not made the call, else
  // those that wait in another call, else those whose GPU has not reached it.
  [[nodiscard]] Blame find_absent() const {
    const Ranks absent = joined(silent_, those([&](const QueryReply& reply) {
                                  const bool took_part = reply.call.call().lead_over(subject_) >= 0;
                                  return reply.state == RankState::kBehind ||
                                         reply.state == RankState::kExited ||
                                         (reply.state == RankState::kLeft && !took_part);
                                }));
    const Ranks elsewhere = those_who(RankState::kElsewhere);
    if (!absent.empty()) return {absent, joined(absent, elsewhere)};
    if (!elsewhere.empty()) return {elsewhere, elsewhere};
    const Ranks enqueued =
        subject_.sequence == Sequence::kCuda ? those_who(RankState::kMade) : Ranks();
    return {enqueued, enqueued};
  }

  // For the timeout of a send or receive: follows the chain of ranks that each wait for the next in
  // a send or receive, to the rank that does not.
  [[nodiscard]] Blame trace_message() const {
    std::set<int> chain;
    int end = error_.peer;
    while (end != kAnyRank && chain.insert(end).second) {
      const std::optional<QueryReply>& reply = replies_[end];
      if (!reply || reply->state != RankState::kElsewhere) break;
      if (!reply->call.call().is_message()) break;
      if (reply->peer != query_.cause.reporter) end = reply->peer;
    }
    // The chain may end in a collective, or in a receive from anyone.
    const bool is_held_up = end == kAnyRank || has(those_who(RankState::kElsewhere), end);
    Ranks missing = is_held_up || has(silent_, end) ? silent_ : Ranks();
    if (missing.empty() && is_held_up) missing = those_who(RankState::kBehind);
    if (missing.empty() && end != kAnyRank) missing = {end};
    return {missing, joined(joined(silent_, missing), {chain.begin(), chain.end()})};
  }

  // Describes a mismatch between the finder and its peer alone. For sizes that only those two know,
  // and wherever the other ranks' replies add nothing.
  [[nodiscard]] std::string on_pair() const {
    if (error_.ours.identity != error_.theirs.identity || !subject_.is_numbered()) {
      return concat("ranks disagree: ", reporter(), " is in ", describe(error_.ours), ", but ",
                    name(error_.peer), " is in ", describe(error_.theirs));
    }
    const auto count_in = [&](const Signature& side) {
      return side.bytes / size_of(subject_.dtype);
    };
    return concat("ranks disagree on ", describe_position(error_.ours), ": ", name(error_.peer),
                  ": ", describe_work(error_.theirs), " in a part for which ", reporter(),
                  " expects ", count_in(error_.ours));
  }

  static std::string what_was_called(const QueryReply& reply) {
    if (reply.is_departed()) return loss_in(reply);
    if (reply.state == RankState::kMade) return describe_work(reply.call);
    if (reply.state == RankState::kBehind) return "not there yet";
    return concat("instead in ", describe(reply.call));
  }

  // A sentence to append, with a clause for each group of `ranks` that gave the same reply or none.
  // Empty if there is nothing to say.
  [[nodiscard]] std::string describe_ranks(const Ranks& ranks) const {
    std::string text;
    const auto add = [&](Ranks group, const auto& describe_group) {
      std::erase_if(group, [&](int rank) { return !has(ranks, rank); });
      if (group.empty()) return;
      append_item(text,
                  concat(members_.names(group), " (", locations_of(group), ") ",
                         describe_group(group.size() == 1)),
                  "; ");
    };
    add(silent_, [](bool is_one) {
      return is_one ? "does not answer, and so is stopped or cut off"
                    : "do not answer, and so are stopped or cut off";
    });
    for (const auto& entry : grouped([](const QueryReply& /*answer*/) { return true; })) {
      add(entry.second, [&](bool is_one) { return describe_reply(entry.first, is_one); });
    }
    if (!text.empty()) text[0] = 'R';
    return text.empty() ? "" : ". " + text;
  }

  [[nodiscard]] std::string describe_reply(const QueryReply& reply, bool is_one) const {
    const char* const be = is_one ? "is" : "are";
    const char* const have = is_one ? "has" : "have";
    if (reply.is_departed()) return concat(loss_in(reply), ", and ", last_call_in(reply, is_one));
    if (reply.state == RankState::kBehind) {
      return concat(subject_.is_message() ? concat(be, " waiting in no call")
                                          : concat(have, " not made that call"),
                    ", and ", last_call_in(reply, is_one));
    }
    if (reply.state != RankState::kMade) return concat(be, " waiting in ", describe(reply.call));
    if (subject_.sequence != Sequence::kCuda) return concat(have, " finished that call");
    return concat(have, " enqueued that call, but the GPU is not in it");
  }

  static const char* loss_in(const QueryReply& reply) {
    return reply.state == RankState::kLeft ? "left the group" : "exited";
  }

  static std::string last_call_in(const QueryReply& reply, bool is_one) {
    const bool is_exact = !reply.is_departed() || reply.is_exact != 0;
    if (!reply.call.has_call())
      return is_exact ? "never made a call" : "was not seen to make a call";
    return concat(is_one ? "its" : "their", is_exact ? " last" : " last known", " call was ",
                  describe(reply.call));
  }

  [[nodiscard]] std::string locations_of(const Ranks& ranks) const {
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

  // The ranks that gave each reply. `admit` returns false to leave a reply out, and may edit it so
  // that it is grouped with others.
  template <class Admit>
  [[nodiscard]] std::vector<std::pair<QueryReply, Ranks>> grouped(const Admit& admit) const {
    std::map<QueryReply, Ranks> groups;
    for (int rank = 0; rank < members_.ranks; ++rank) {
      std::optional<QueryReply> reply = replies_[rank];
      if (reply && admit(*reply)) groups[*reply].push_back(rank);
    }
    return {groups.begin(), groups.end()};
  }

  template <class Test>
  [[nodiscard]] Ranks those(const Test& test) const {
    Ranks ranks;
    for (int rank = 0; rank < members_.ranks; ++rank) {
      const std::optional<QueryReply>& reply = replies_[rank];
      if (reply && test(*reply)) ranks.push_back(rank);
    }
    return ranks;
  }
  [[nodiscard]] Ranks those_who(RankState state) const {
    return those([&](const QueryReply& reply) { return reply.state == state; });
  }

  static bool has(const Ranks& ranks, int rank) { return std::ranges::binary_search(ranks, rank); }
  static Ranks joined(const Ranks& some, const Ranks& others) {
    Ranks all;
    std::ranges::set_union(some, others, std::back_inserter(all));
    return all;
  }

  [[nodiscard]] std::string name(int rank) const { return members_.name(rank); }
  [[nodiscard]] std::string reporter() const { return name(query_.cause.reporter); }

  const StatusQuery& query_;
  const ErrorRecord& error_;
  const GroupRanks& members_;
  const std::vector<Process>& processes_;
  std::vector<std::optional<QueryReply>> replies_;
  Ranks silent_;
  CallIdentity subject_;
};

}  // namespace

Report report_on(const StatusQuery& query, const GroupRanks& members,
                 const std::vector<Process>& processes) {
  const ReportWriter writer(query, members, processes);
  const ErrorKind kind = query.cause.error.kind;
  if (kind == ErrorKind::kMismatch) return writer.on_mismatch();
  return kind == ErrorKind::kPeerGone ? writer.on_departure() : writer.on_timeout();
}

std::string list_calls(const std::vector<CallRecord>& records) {
  const auto seconds = [](Duration time) {
    return concat(std::fixed, std::setprecision(6), in_seconds(time), " s");
  };
  const Clock::time_point now = Clock::now();
  std::string text;
  for (const CallRecord& record : records) {
    const bool is_cuda = record.summary.call().sequence == Sequence::kCuda;
    const std::string unended = is_cuda ? "enqueued" : "unfinished";
    text += concat("\n  ", seconds(now - record.began), " ago: ", describe(record.summary), " (",
                   record.took ? "took " + seconds(*record.took) : unended, ')');
  }
  return text;
}

}  // namespace mycoll
