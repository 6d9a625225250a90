#include "watch/gossip/rank_status.h"

#include <cstring>

#include "net/control/control_socket.h"

namespace mycoll {
namespace {

constexpr size_t kMaxSetBytes = kMaxRanks / 8;
static_assert(sizeof(Progress) + sizeof(Departure) + sizeof(Concern) + Concern::kMaxDetail +
                  (RollCall::kMaxAnswers + 1) * (sizeof(Answer) + kMaxSetBytes) + 16 <=
              Bulletin::kMaxBytes);
static_assert(kMaxSetBytes + Report::kMaxText + 16 <= kMaxReportBytes);

std::string bytes_of(const RankSet& set) {
  return {reinterpret_cast<const char*>(set.words().data()), set.words().size_bytes()};
}

std::string bytes_of(std::string_view text, size_t limit) {
  text = text.substr(0, limit);
  return note_of(static_cast<uint16_t>(text.size())).append(text);
}

class Decoder {
 public:
  Decoder(std::string_view bytes, int ranks) : rest_(bytes), ranks_(ranks) {}

  template <class Record>
  Record record() {
    return record_in<Record>(take(sizeof(Record)));
  }
  bool flag() { return record<uint8_t>() != 0; }
  std::string text() { return std::string(take(record<uint16_t>())); }
  RankSet set() {
    RankSet set(ranks_);
    const size_t bytes = set.words().size_bytes();
    std::memcpy(set.words().data(), take(bytes).data(), bytes);
    return set;
  }

  [[nodiscard]] bool is_rank(int rank) const { return rank >= 0 && rank < ranks_; }
  [[nodiscard]] bool is_peer(int rank) const { return rank == kAnyRank || is_rank(rank); }
  static void check(bool makes_sense) {
    if (!makes_sense) throw Error("a peer's bulletin is damaged");
  }

 private:
  std::string_view take(size_t bytes) {
    check(bytes <= rest_.size());
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  std::string_view rest_;
  int ranks_;
};

RollCall decode_roll(Decoder& from, int ranks) {
  const auto concern = from.record<Concern>();
  Decoder::check(concern.incident.trouble <= Trouble::kMismatch && from.is_rank(concern.finder) &&
                 from.is_peer(concern.incident.peer));
  RollCall roll(concern, from.text(), ranks);
  roll.answered = from.set();
  const size_t count = from.record<uint8_t>();
  Decoder::check(count <= RollCall::kMaxAnswers);
  for (size_t index = 0; index < count; ++index) {
    const auto answer = from.record<Answer>();
    Decoder::check(answer.standing <= Standing::kBehind && from.is_peer(answer.peer) &&
                   answer.figure >= 0);
    roll.answers.emplace(answer, from.set());
  }
  return roll;
}

}  // namespace

std::string encode(const Bulletin& bulletin) {
  std::string bytes = note_of(bulletin.progress);
  bytes += note_of(bulletin.departure.has_value());
  if (bulletin.departure) bytes += note_of(*bulletin.departure);
  bytes += note_of(bulletin.roll.has_value());
  if (!bulletin.roll) return bytes;

  const RollCall& roll = *bulletin.roll;
  bytes += note_of(roll.concern) + bytes_of(roll.detail, Concern::kMaxDetail);
  bytes += bytes_of(roll.answered) + note_of(static_cast<uint8_t>(roll.answers.size()));
  for (const auto& [answer, ranks] : roll.answers) bytes += note_of(answer) + bytes_of(ranks);
  return bytes;
}

std::string encode(const Report& report, int ranks) {
  RankSet missing(ranks);
  for (const int rank : report.missing) missing.insert(rank);
  return bytes_of(report.text, Report::kMaxText) + bytes_of(missing) + note_of(report.is_abort);
}

Bulletin decode_bulletin(std::string_view bytes, int ranks) {
  Decoder from(bytes, ranks);
  Bulletin bulletin;
  bulletin.progress = from.record<Progress>();
  if (from.flag()) {
    bulletin.departure = from.record<Departure>();
    Decoder::check(from.is_rank(bulletin.departure->rank));
  }
  if (from.flag()) bulletin.roll = decode_roll(from, ranks);
  return bulletin;
}

Report decode_report(std::string_view bytes, int ranks) {
  Decoder from(bytes, ranks);
  std::string text = from.text();
  return {std::move(text), from.set().members(), from.flag()};
}

}  // namespace mycoll
