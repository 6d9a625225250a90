#include "net/bootstrap/rendezvous.h"

#include <algorithm>
#include <sstream>
#include <thread>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "base/wire_version.h"

namespace mycoll {
namespace {

using namespace std::chrono_literals;

const char* const kAnnouncementKey = "mycoll/board";
const char* const kRequestsKey = "mycoll/cards";

constexpr Duration kShortestPause = 200us;
// How long rank 0 holds back a refusal, so that ranks which are about to join receive it too.
constexpr Duration kRefusalDelay = 3s;

std::string rest_of(std::istream& words) {
  std::string rest;
  std::getline(words >> std::ws, rest);
  return rest;
}

std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, [](char letter) { return letter == '\n' || letter == '\t'; }, ' ');
  return text;
}

}  // namespace

// What rank 0 publishes under kAnnouncementKey. Its format must be the same in every wire version,
// so that ranks with different versions can be told so.
struct Rendezvous::Announcement {
  uint64_t epoch = 0;
  Secret secret{};
  int finished_rounds = 0;
  std::string refusal;

  // Whether the rendezvous is in its first round, and so can still be joined.
  [[nodiscard]] bool is_open() const {
    return epoch != 0 && finished_rounds == 0 && refusal.empty();
  }

  [[nodiscard]] std::string write() const {
    return concat(epoch, ' ', secret[0], ' ', secret[1], ' ', finished_rounds, ' ', refusal);
  }
  static Announcement read(const std::string& text) {
    Announcement announcement;
    std::istringstream words(text);
    if (!(words >> announcement.epoch >> announcement.secret[0] >> announcement.secret[1] >>
          announcement.finished_rounds)) {
      return {};
    }
    announcement.refusal = rest_of(words);
    return announcement;
  }
};

// One rank's contribution to a round: a line appended to kRequestsKey. The fields up to `rank` must
// keep their format in every wire version, so that rank 0 can name a rank whose version differs.
struct Rendezvous::JoinRequest {
  int version = 0;
  uint64_t epoch = 0;
  int round = 0;
  int rank = -1;
  int ranks = 0;
  std::string settings;
  std::string entry;
  std::string failure;

  [[nodiscard]] std::string write() const {
    return concat(version, ' ', epoch, ' ', round, ' ', rank, ' ', ranks, '\t', settings, '\t',
                  entry, '\t', failure, '\n');
  }
  static JoinRequest read(std::string_view line) {
    std::vector<std::string_view> fields = split(line, '\t');
    fields.resize(4);
    JoinRequest request;
    std::tie(request.settings, request.entry, request.failure) =
        std::tie(fields[1], fields[2], fields[3]);
    std::istringstream(std::string(fields[0])) >> request.version >> request.epoch >>
        request.round >> request.rank >> request.ranks;
    return request;
  }
};

Rendezvous::Rendezvous(Store& store, GroupRanks members, std::string settings, Duration timeout)
    : store_(store),
      members_(std::move(members)),
      tables_(store, members_),
      settings_(std::move(settings)),
      timeout_(timeout),
      deadline_(deadline_after(timeout)) {}

std::vector<std::string> Rendezvous::all_gather(const std::string& entry) {
  return take_part({wire_version(), epoch_, ++round_, members_.rank, members_.ranks, settings_,
                    on_one_line(entry), ""});
}

void Rendezvous::fail(const std::string& reason) {
  if (round_ > 0) tables_.serve_on({}, {});
  take_part({wire_version(), epoch_, ++round_, members_.rank, members_.ranks, settings_, "",
             on_one_line(reason)});
  throw Fault(reason);
}

void Rendezvous::shorten_timeout(Duration timeout) {
  if (deadline_after(timeout) >= deadline_) return;
  deadline_ = deadline_after(timeout);
  timeout_ = timeout;
}

std::vector<std::string> Rendezvous::take_part(const JoinRequest& own) {
  if (members_.ranks == 1) return {own.entry};
  return members_.rank == 0 ? lead(own) : follow(own);
}

std::vector<std::string> Rendezvous::lead(const JoinRequest& own) {
  if (round_ == 1) {
    epoch_ = random_word() | 1;
    secret_ = {random_word(), random_word()};
    store_.set(kRequestsKey, "");
    announce("", 0);
  }
  Clock::time_point deadline = deadline_;
  for (Duration pause = kShortestPause;; pause = std::min(2 * pause, longest_pause())) {
    const bool is_last_try = Clock::now() >= deadline;
    std::vector<std::optional<JoinRequest>> requests = read_requests();
    requests[0] = own;
    std::vector<std::string> entries;
    std::vector<int> missing;
    std::string objection;
    for (int rank = 0; rank < std::ssize(requests); ++rank) {
      const std::optional<JoinRequest>& request = requests[rank];
      if (!request) missing.push_back(rank);
      if (request && objection.empty()) objection = objection_to(*request);
      if (request) entries.push_back(request->entry);
    }

    if (!objection.empty()) {
      if (missing.empty() || is_last_try) refuse(objection);
      deadline = std::min(deadline, deadline_after(kRefusalDelay));
    } else if (missing.empty()) {
      std::string table;
      for (const std::string& entry : entries) table += entry + '\n';
      store_.set(kRequestsKey, "");
      tables_.publish(table);
      announce("", round_);
      return entries;
    } else if (is_last_try) {
      refuse(describe_missing(missing));
    }
    pause_for(pause);
  }
}

std::vector<std::string> Rendezvous::follow(JoinRequest own) {
  bool has_posted = false;
  for (Duration pause = kShortestPause;; pause = std::min(2 * pause, longest_pause())) {
    const bool is_last_try = Clock::now() >= deadline_;
    const Announcement announcement = Announcement::read(store_.peek(kAnnouncementKey));
    if (announcement.epoch != epoch_ && round_ > 1) throw Fault(members_.name(0) + " started anew");
    if (announcement.epoch != epoch_ && announcement.is_open()) {
      own.epoch = epoch_ = announcement.epoch;
      secret_ = announcement.secret;
      has_posted = false;
      pause = kShortestPause;
    }
    // A request is posted even before rank 0's epoch is known. Rank 0 ignores that one, but if rank
    // 0 never comes, it keeps the other ranks from reporting this rank as missing too.
    if (!std::exchange(has_posted, true)) store_.append(kRequestsKey, own.write());

    const bool is_ours = epoch_ != 0 && announcement.epoch == epoch_;
    if (is_ours && !announcement.refusal.empty()) throw Fault(announcement.refusal);
    if (is_ours && announcement.finished_rounds == round_) {
      if (auto entries = read_table(own)) return std::move(*entries);
    }
    if (is_last_try) break;
    pause_for(pause);
  }

  const std::vector<std::optional<JoinRequest>> requests = read_requests();
  std::vector<int> missing;
  for (const int peer : members_.peers()) {
    if (!requests[peer] && (peer != 0 || epoch_ == 0)) missing.push_back(peer);
  }
  throw Fault(describe_missing(missing.empty() ? std::vector{0} : missing));
}

// Reads every rank's entry. Empty if the table is not here yet, is malformed, or lacks our entry,
// as when rank 0 built it from a request that an earlier attempt of this rank left in the store.
std::optional<std::vector<std::string>> Rendezvous::read_table(const JoinRequest& own) {
  const std::string table = tables_.try_read(epoch_, round_).value_or("");
  const std::vector<std::string_view> lines = split(table, '\n');
  if (std::ssize(lines) != members_.ranks + 1 || lines[own.rank] != own.entry) return std::nullopt;
  return std::vector<std::string>(lines.begin(), lines.end() - 1);
}

std::vector<std::optional<Rendezvous::JoinRequest>> Rendezvous::read_requests() {
  std::vector<std::optional<JoinRequest>> requests(members_.ranks);
  const std::string text = store_.peek(kRequestsKey);
  for (const std::string_view line : split(text, '\n')) {
    JoinRequest request = JoinRequest::read(line);
    if (request.epoch != epoch_ || request.round != round_ || request.rank <= 0) continue;
    (request.rank < members_.ranks ? requests[request.rank] : requests.emplace_back()) =
        std::move(request);
  }
  return requests;
}

void Rendezvous::announce(const std::string& refusal, int finished_rounds) {
  store_.set(kAnnouncementKey, Announcement{epoch_, secret_, finished_rounds, refusal}.write());
}

void Rendezvous::refuse(const std::string& reason) {
  announce(reason, 0);
  // This process may host the store, so give the other ranks time to read the refusal.
  std::this_thread::sleep_for(3 * longest_pause());
  throw Fault(reason);
}

std::string Rendezvous::objection_to(const JoinRequest& request) const {
  const std::string them =
      request.rank < members_.ranks ? members_.name(request.rank) : concat("rank ", request.rank);
  const std::string us = members_.name(0);
  if (request.version != wire_version()) {
    return concat(them, " speaks wire version ", request.version, " and ", us, " version ",
                  wire_version(), "; install the same mycoll for all ranks");
  }
  if (request.ranks != members_.ranks || request.rank >= request.ranks) {
    return concat(them, " expects ", request.ranks, " ranks and ", us, ' ', members_.ranks);
  }
  if (!request.failure.empty()) return concat(them, ": ", request.failure);
  const std::vector<std::string_view> ours = split(settings_, ' ');
  std::vector<std::string_view> theirs = split(request.settings, ' ');
  theirs.resize(ours.size());
  const auto [our_word, their_word] = std::ranges::mismatch(ours, theirs);
  if (our_word == ours.end()) return "";
  return concat(them, " has ", *their_word, " and ", us, ' ', *our_word, "; all ranks must agree");
}

std::string Rendezvous::describe_missing(const std::vector<int>& missing) const {
  std::string last_failure;  // The latest that a missing rank has left under kFailuresKey.
  const std::string failures = store_.peek(kFailuresKey);
  for (const std::string_view line : split(failures, '\n')) {
    std::istringstream words{std::string(line)};
    int rank = -1;
    if (words >> rank && std::ranges::binary_search(missing, rank)) {
      last_failure = concat("; ", members_.name(rank), " last failed with: ", rest_of(words));
    }
  }
  return concat(members_.names(missing), " did not join the group within ", in_seconds(timeout_),
                " s", last_failure);
}

void Rendezvous::pause_for(Duration pause) const {
  if (interrupt_.is_due()) throw Fault("start-up was interrupted");
  std::this_thread::sleep_for(pause);
}

// The polling interval grows with the group, so that thousands of ranks do not swamp the store.
Duration Rendezvous::longest_pause() const { return 50ms + members_.ranks * 50us; }

}  // namespace mycoll
