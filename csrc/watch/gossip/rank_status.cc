#include "watch/gossip/rank_status.h"

#include <cstring>

#include "net/control/control_socket.h"

namespace mycoll {
namespace {

constexpr size_t kMaxSetBytes = kMaxRanks / 8;
static_assert(sizeof(Progress) + sizeof(Departure) + sizeof(QueryCause) + QueryCause::kMaxDetail +
                  (StatusQuery::kMaxReplies + 1) * (sizeof(QueryReply) + kMaxSetBytes) + 16 <=
              RankStatus::kMaxBytes);
static_assert(kMaxSetBytes + Report::kMaxText + 16 <= kMaxReportBytes);

std::string bytes_of(const RankSet& set) {
  return {reinterpret_cast<const char*>(set.words().data()), set.words().size_bytes()};
}

std::string bytes_of(std::string_view text, size_t limit) {
  text = text.substr(0, limit);
  return to_bytes(static_cast<uint16_t>(text.size())).append(text);
}

class Decoder {
 public:
  Decoder(std::string_view bytes, int ranks) : rest_(bytes), ranks_(ranks) {}

  template <class Record>
  Record record() {
    return from_bytes<Record>(take(sizeof(Record)));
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
    if (!makes_sense) throw Error("a peer's status or report is malformed");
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

StatusQuery decode_query(Decoder& from, int ranks) {
  const auto cause = from.record<QueryCause>();
  Decoder::check(cause.error.kind <= ErrorKind::kMismatch && from.is_rank(cause.reporter) &&
                 from.is_peer(cause.error.peer));
  StatusQuery query(cause, from.text(), ranks);
  query.replied = from.set();
  const size_t count = from.record<uint8_t>();
  Decoder::check(count <= StatusQuery::kMaxReplies);
  for (size_t index = 0; index < count; ++index) {
    const auto reply = from.record<QueryReply>();
    Decoder::check(reply.state <= RankState::kBehind && from.is_peer(reply.peer) &&
                   reply.value >= 0);
    query.replies.emplace(reply, from.set());
  }
  return query;
}

}  // namespace

std::string encode(const RankStatus& rank_status) {
  std::string bytes = to_bytes(rank_status.progress);
  bytes += to_bytes(rank_status.departure.has_value());
  if (rank_status.departure) bytes += to_bytes(*rank_status.departure);
  bytes += to_bytes(rank_status.query.has_value());
  if (!rank_status.query) return bytes;

  const StatusQuery& query = *rank_status.query;
  bytes += to_bytes(query.cause) + bytes_of(query.detail, QueryCause::kMaxDetail);
  bytes += bytes_of(query.replied) + to_bytes(static_cast<uint8_t>(query.replies.size()));
  for (const auto& [reply, ranks] : query.replies) bytes += to_bytes(reply) + bytes_of(ranks);
  return bytes;
}

std::string encode(const Report& report, int ranks) {
  RankSet missing(ranks);
  for (const int rank : report.missing) missing.insert(rank);
  return bytes_of(report.text, Report::kMaxText) + bytes_of(missing) + to_bytes(report.is_abort) +
         to_bytes(report.is_timeout);
}

RankStatus decode_status(std::string_view bytes, int ranks) {
  Decoder from(bytes, ranks);
  RankStatus rank_status;
  rank_status.progress = from.record<Progress>();
  if (from.flag()) {
    rank_status.departure = from.record<Departure>();
    Decoder::check(from.is_rank(rank_status.departure->rank));
  }
  if (from.flag()) rank_status.query = decode_query(from, ranks);
  return rank_status;
}

Report decode_report(std::string_view bytes, int ranks) {
  Decoder from(bytes, ranks);
  std::string text = from.text();
  return {std::move(text), from.set().members(), from.flag(), from.flag()};
}

}  // namespace mycoll
