#include "net/bootstrap/rendezvous.h"

#include <algorithm>
#include <sstream>
#include <thread>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace mycoll {
namespace {

using namespace std::chrono_literals;

const char* const kBoardKey = "mycoll/board";
const char* const kCardsKey = "mycoll/cards";
const char* const kTableKey = "mycoll/table";

constexpr Duration kShortestPause = 200us;
// How long rank 0 holds back a refusal, so that ranks which are about to arrive hear it too.
constexpr Duration kTimeToGather = 3s;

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

// The board, and a card up to its rank, keep their form in every wire version.
struct Rendezvous::Board {
  uint64_t epoch = 0;
  Secret secret{};
  int finished_rounds = 0;
  std::string refusal;

  [[nodiscard]] bool is_open() const {
    return epoch != 0 && finished_rounds == 0 && refusal.empty();
  }

  [[nodiscard]] std::string write() const {
    return concat(epoch, ' ', secret[0], ' ', secret[1], ' ', finished_rounds, ' ', refusal);
  }
  static Board read(const std::string& text) {
    Board board;
    std::istringstream words(text);
    if (!(words >> board.epoch >> board.secret[0] >> board.secret[1] >> board.finished_rounds)) {
      return {};
    }
    board.refusal = rest_of(words);
    return board;
  }
};

struct Rendezvous::Card {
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
  static Card read(std::string_view line) {
    std::vector<std::string_view> fields = split(line, '\t');
    fields.resize(4);
    Card card;
    std::tie(card.settings, card.entry, card.failure) = std::tie(fields[1], fields[2], fields[3]);
    std::istringstream(std::string(fields[0])) >> card.version >> card.epoch >> card.round >>
        card.rank >> card.ranks;
    return card;
  }
};

Rendezvous::Rendezvous(Store& store, Roster roster, std::string settings, Duration timeout)
    : store_(store),
      roster_(std::move(roster)),
      settings_(std::move(settings)),
      timeout_(timeout),
      deadline_(deadline_after(timeout)) {}

std::vector<std::string> Rendezvous::all_gather(const std::string& entry) {
  return take_part({kWireVersion, epoch_, ++round_, roster_.rank, roster_.ranks, settings_,
                    on_one_line(entry), ""});
}

void Rendezvous::fail(const std::string& reason) {
  take_part({kWireVersion, epoch_, ++round_, roster_.rank, roster_.ranks, settings_, "",
             on_one_line(reason)});
  throw Fault(reason);
}

void Rendezvous::hurry(Duration timeout) {
  if (deadline_after(timeout) >= deadline_) return;
  deadline_ = deadline_after(timeout);
  timeout_ = timeout;
}

std::vector<std::string> Rendezvous::take_part(const Card& own) {
  if (roster_.ranks == 1) return {own.entry};
  return roster_.rank == 0 ? lead(own) : follow(own);
}

std::vector<std::string> Rendezvous::lead(const Card& own) {
  if (round_ == 1) {
    epoch_ = random_word() | 1;
    secret_ = {random_word(), random_word()};
    store_.set(kCardsKey, "");
    put_up("", 0);
  }
  Clock::time_point deadline = deadline_;
  for (Duration pause = kShortestPause;; pause = std::min(2 * pause, longest_pause())) {
    const bool is_last_try = Clock::now() >= deadline;
    std::vector<std::optional<Card>> cards = read_cards();
    cards[0] = own;
    std::vector<std::string> entries;
    std::vector<int> missing;
    std::string objection;
    for (int rank = 0; rank < std::ssize(cards); ++rank) {
      const std::optional<Card>& card = cards[rank];
      if (!card) missing.push_back(rank);
      if (card && objection.empty()) objection = objection_to(*card);
      if (card) entries.push_back(card->entry);
    }

    if (!objection.empty()) {
      if (missing.empty() || is_last_try) refuse(objection);
      deadline = std::min(deadline, deadline_after(kTimeToGather));
    } else if (missing.empty()) {
      std::string table;
      for (const std::string& entry : entries) table += entry + '\n';
      store_.set(kCardsKey, "");
      store_.set(kTableKey, table);
      put_up("", round_);
      return entries;
    } else if (is_last_try) {
      refuse(lateness_of(missing));
    }
    pause_for(pause);
  }
}

std::vector<std::string> Rendezvous::follow(Card own) {
  bool has_posted = false;
  for (Duration pause = kShortestPause;; pause = std::min(2 * pause, longest_pause())) {
    const bool is_last_try = Clock::now() >= deadline_;
    const Board board = Board::read(store_.peek(kBoardKey));
    if (board.epoch != epoch_ && round_ > 1) throw Fault(roster_.name(0) + " started anew");
    if (board.epoch != epoch_ && board.is_open()) {
      own.epoch = epoch_ = board.epoch;
      secret_ = board.secret;
      has_posted = false;
      pause = kShortestPause;
    }
    // Without an epoch, the card only shows that we are not among the missing.
    if (!std::exchange(has_posted, true)) store_.append(kCardsKey, own.write());

    const bool is_ours = epoch_ != 0 && board.epoch == epoch_;
    if (is_ours && !board.refusal.empty()) throw Fault(board.refusal);
    if (is_ours && board.finished_rounds == round_) {
      if (auto entries = read_table(own)) return std::move(*entries);
    }
    if (is_last_try) break;
    pause_for(pause);
  }

  const std::vector<std::optional<Card>> cards = read_cards();
  std::vector<int> missing;
  for (const int peer : roster_.peers()) {
    if (!cards[peer] && (peer != 0 || epoch_ == 0)) missing.push_back(peer);
  }
  throw Fault(lateness_of(missing.empty() ? std::vector{0} : missing));
}

// Empty if the table was made with the card of an earlier attempt of ours.
std::optional<std::vector<std::string>> Rendezvous::read_table(const Card& own) {
  const std::string table = store_.peek(kTableKey);
  const std::vector<std::string_view> lines = split(table, '\n');
  if (std::ssize(lines) != roster_.ranks + 1 || lines[own.rank] != own.entry) return std::nullopt;
  return std::vector<std::string>(lines.begin(), lines.end() - 1);
}

std::vector<std::optional<Rendezvous::Card>> Rendezvous::read_cards() {
  std::vector<std::optional<Card>> cards(roster_.ranks);
  const std::string text = store_.peek(kCardsKey);
  for (const std::string_view line : split(text, '\n')) {
    Card card = Card::read(line);
    if (card.epoch != epoch_ || card.round != round_ || card.rank <= 0) continue;
    (card.rank < roster_.ranks ? cards[card.rank] : cards.emplace_back()) = std::move(card);
  }
  return cards;
}

void Rendezvous::put_up(const std::string& refusal, int finished_rounds) {
  store_.set(kBoardKey, Board{epoch_, secret_, finished_rounds, refusal}.write());
}

void Rendezvous::refuse(const std::string& reason) {
  put_up(reason, 0);
  std::this_thread::sleep_for(3 * longest_pause());  // The store may end with this process.
  throw Fault(reason);
}

std::string Rendezvous::objection_to(const Card& card) const {
  const std::string them =
      card.rank < roster_.ranks ? roster_.name(card.rank) : concat("rank ", card.rank);
  const std::string us = roster_.name(0);
  if (card.version != kWireVersion) {
    return concat(them, " speaks wire version ", card.version, " and ", us, " version ",
                  kWireVersion, "; install the same mycoll for all ranks");
  }
  if (card.ranks != roster_.ranks || card.rank >= card.ranks) {
    return concat(them, " expects ", card.ranks, " ranks and ", us, ' ', roster_.ranks);
  }
  if (!card.failure.empty()) return concat(them, ": ", card.failure);
  const std::vector<std::string_view> ours = split(settings_, ' ');
  std::vector<std::string_view> theirs = split(card.settings, ' ');
  theirs.resize(ours.size());
  const auto [our_word, their_word] = std::ranges::mismatch(ours, theirs);
  if (our_word == ours.end()) return "";
  return concat(them, " has ", *their_word, " and ", us, ' ', *our_word, "; all ranks must agree");
}

std::string Rendezvous::lateness_of(const std::vector<int>& missing) const {
  std::string excuse;  // The latest that one of them has left.
  const std::string failures = store_.peek(kFailuresKey);
  for (const std::string_view line : split(failures, '\n')) {
    std::istringstream words{std::string(line)};
    int rank = -1;
    if (words >> rank && std::ranges::binary_search(missing, rank)) {
      excuse = concat("; ", roster_.name(rank), " last failed with: ", rest_of(words));
    }
  }
  return concat(roster_.names(missing), " did not join the group within ", in_seconds(timeout_),
                " s", excuse);
}

void Rendezvous::pause_for(Duration pause) const {
  if (interrupt_.is_due()) throw Fault("start-up was interrupted");
  std::this_thread::sleep_for(pause);
}

// Thousands of waiting ranks must not swamp the store.
Duration Rendezvous::longest_pause() const { return 50ms + roster_.ranks * 50us; }

}  // namespace mycoll
