#include "net/bootstrap/table_tree.h"

#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace mycoll {
namespace {

const char* const kTableKey = "mycoll/table";

// How long a rank waits for a mirror to deliver a table that the store already has.
constexpr std::chrono::seconds kTimeForMirror(10);

// What a rank that has readers leaves in the store.
struct MirrorNotice {
  uint64_t epoch;
  StoreAddress address;  // Without endpoints if the rank serves no mirror.
};

std::string notice_key_of(int rank) { return concat("mycoll/mirror/", rank); }

}  // namespace

TableTree::~TableTree() {
  if (own_mirror_) SocketThread::instance().remove(*own_mirror_);
}

void TableTree::publish(const std::string& table) { store_.set(kTableKey, table); }

std::optional<std::string> TableTree::try_read(uint64_t epoch, int round) {
  epoch_ = epoch;
  std::optional<std::string> table = reads_from_store_ ? std::nullopt : ask_mirror(round);
  if (table && table->empty()) return std::nullopt;
  if (!table) {
    reads_from_store_ = true;
    table = store_.peek(kTableKey);
  }
  gives_up_at_.reset();
  if (own_mirror_) own_mirror_->set(concat(round), *table);
  if (round == 1) first_table_ = *table;
  return table;
}

void TableTree::serve_on(const std::vector<Interface>& interfaces, const Log& log) {
  std::string table = std::exchange(first_table_, {});
  const bool has_readers = members_.rank > 0 && members_.rank * kFanOut < members_.ranks;
  if (!has_readers || std::exchange(has_told_readers_, true)) return;
  MirrorNotice notice{epoch_, {}};
  if (!interfaces.empty()) {
    own_mirror_ = std::make_shared<StoreServer>(interfaces, log);
    own_mirror_->set("1", std::move(table));
    SocketThread::instance().add(own_mirror_);
    notice.address = own_mirror_->address();
  }
  store_.set(notice_key_of(members_.rank), to_bytes(notice));
}

std::optional<std::string> TableTree::ask_mirror(int round) {
  if (!gives_up_at_) gives_up_at_ = deadline_after(kTimeForMirror);
  const auto has_given_up = [this] { return Clock::now() > gives_up_at_; };
  if (has_given_up()) return std::nullopt;
  const std::string text = mirror_ ? "" : store_.peek(notice_key_of(members_.rank / kFanOut));
  try {
    if (!mirror_) {
      if (text.size() != sizeof(MirrorNotice)) return "";
      const auto notice = from_bytes<MirrorNotice>(text);
      if (notice.epoch != epoch_) return "";
      if (notice.address.endpoints[0] == '\0') return std::nullopt;
      mirror_.emplace(notice.address, has_given_up);
    }
    return mirror_->peek(concat(round));
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace mycoll
