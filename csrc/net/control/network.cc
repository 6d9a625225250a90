#include "net/control/network.h"

#include <utility>

#include "base/text.h"

namespace mycoll {
namespace {

// A line's notes begin with one of these.
constexpr char kReport = 'r';
constexpr char kFarewell = 'f';
constexpr char kBulletin = 'b';

// A peer's data travels on other sockets than its line, and may have to be retransmitted.
constexpr std::chrono::seconds kTimeForLastData(1);

}  // namespace

Network::Network(const Credentials& credentials, const std::vector<Interface>& chosen,
                 std::vector<Interface> ours, Log log)
    : switchboard_(std::make_unique<Switchboard>(credentials, chosen, epoll_, log)),
      ours_(std::move(ours)) {}

std::string Network::listing() const {
  const std::scoped_lock lock(mutex_);
  std::string text;
  for (const Address& address : switchboard_->addresses()) append_item(text, address.text(), ",");
  return text;
}

void Network::set_directory(std::vector<std::string> listings) {
  const std::scoped_lock lock(mutex_);
  directory_ = std::move(listings);
}

void Network::open(Handlers handlers) {
  handlers_ = std::move(handlers);
  SocketThread::instance().add(shared_from_this());
}

void Network::close(const std::string& farewell) {
  const std::scoped_lock lock(handling_, mutex_);
  if (!switchboard_) return;
  for (auto& [peer, line] : lines_) line.send(kFarewell + farewell);
  lines_.clear();
  untaken_.clear();
  has_callers_ = false;
  switchboard_.reset();
  SocketThread::instance().remove(*this);
}

std::optional<Socket> Network::take(const Purpose& purpose) {
  const std::scoped_lock lock(mutex_);
  if (switchboard_ && asked_.insert(purpose).second) {
    const std::vector<Address> addresses = addresses_of(purpose.peer);
    switchboard_->call({purpose.peer, Topic::kHealth}, addresses);
    switchboard_->call(purpose, addresses);
    SocketThread::instance().wake();
  }
  auto found = untaken_.extract(purpose);
  if (found.empty()) return std::nullopt;
  count_callers();
  return std::move(found.mapped());
}

std::vector<int> Network::callers() const {
  const std::scoped_lock lock(mutex_);
  std::vector<int> peers;
  for (const auto& [purpose, socket] : untaken_) {
    if (purpose.topic == Topic::kHostLinks) peers.push_back(purpose.peer);
  }
  return peers;
}

void Network::spread(const std::string& report) {
  const std::scoped_lock lock(mutex_);
  if (!report_.empty()) return;
  report_ = kReport + report;
  for (auto& [peer, line] : lines_) line.send(report_);
}

void Network::add_reader(int peer) {
  const std::scoped_lock lock(mutex_);
  readers_[peer] = !bulletin_.empty();
  switchboard_->call({peer, Topic::kHealth}, addresses_of(peer));
  SocketThread::instance().wake();
}

void Network::post_bulletin(const std::string& bulletin) {
  const std::scoped_lock lock(mutex_);
  bulletin_ = kBulletin + bulletin;
  for (auto& [peer, is_owed] : readers_) is_owed = true;
  deliver_bulletins();
}

std::map<int, std::string> Network::take_bulletins() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(bulletins_, {});
}

std::atomic<uint64_t>& Network::last_heard_from(int peer) {
  const std::scoped_lock lock(mutex_);
  return last_heard_[peer];
}

std::optional<Network::Ending> Network::ending_of(int peer) const {
  const std::scoped_lock lock(mutex_);
  if (farewells_.contains(peer)) return Ending{farewells_.at(peer), 0};
  if (!fates_.contains(peer) || fates_.at(peer).sign != Sign::kLineEnded) return std::nullopt;
  return Ending{std::nullopt, last_heard_.contains(peer) ? last_heard_.at(peer).load() : 0};
}

void Network::note_loss(int peer, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  note_fate(peer, Sign::kLostConnection, concat("lost its connection (", reason, ')'));
}

std::string Network::fate_of(int peer) const {
  const std::scoped_lock lock(mutex_);
  const auto found = fates_.find(peer);
  if (found == fates_.end() || Clock::now() < found->second.counts_from) return "";
  return found->second.text;
}

std::string Network::account_of(int peer) const {
  const std::scoped_lock lock(mutex_);
  return switchboard_ ? switchboard_->account_of(peer) : "";
}

bool Network::serve() {
  const std::scoped_lock handling(handling_);
  std::unique_lock lock(mutex_);
  if (!switchboard_) return false;
  epoll_.refresh();
  std::string report;
  for (auto entry = lines_.begin(); entry != lines_.end();) {
    auto& [peer, line] = *entry;
    const bool has_ended = epoll_.has_news(line.socket()) && read_line(peer, line, report);
    entry = has_ended ? lines_.erase(entry) : std::next(entry);
  }
  const size_t untaken_before = untaken_.size();
  for (Switchboard::Result& result : switchboard_->serve()) admit(std::move(result));
  deliver_bulletins();
  const bool has_new_sockets = untaken_.size() > untaken_before;
  const bool is_busy = switchboard_->is_busy();
  lock.unlock();

  if (!report.empty()) handlers_.on_report(report);
  if (has_new_sockets) handlers_.on_caller();
  return is_busy;
}

std::vector<Address> Network::addresses_of(int peer) const {
  std::vector<Address> addresses;
  for (const std::string_view text : split(directory_[peer], ',')) {
    if (const std::optional<Address> address = Address::parse(text)) addresses.push_back(*address);
  }
  return worth_dialling(std::move(addresses), ours_);
}

void Network::deliver_bulletins() {
  for (auto& [peer, is_owed] : readers_) {
    const auto line = lines_.find(peer);
    if (!is_owed || line == lines_.end() || !line->second.has_sent_all()) continue;
    line->second.send(bulletin_);
    is_owed = false;
  }
}

void Network::admit(Switchboard::Result result) {
  const int peer = result.purpose.peer;
  if (!result.socket.is_open()) {
    return note_fate(peer, Sign::kUnreachable,
                     concat("had ended or could not be reached (", result.failure, ')'));
  }
  // A firewall may let calls pass in one direction only.
  std::erase_if(fates_, [&](const auto& entry) {
    return entry.first == peer && entry.second.sign == Sign::kUnreachable;
  });
  if (result.purpose.topic != Topic::kHealth) {
    untaken_.emplace(result.purpose, std::move(result.socket));
    return count_callers();
  }
  try {
    epoll_.watch(result.socket, Epoll::kOnChange);
  } catch (const Error& error) {
    return note_fate(peer, Sign::kLostConnection, concat("lost its line (", error.what(), ')'));
  }
  Line& line = lines_.try_emplace(peer, std::move(result.socket), Line::kLongNote).first->second;
  if (!report_.empty()) line.send(report_);
}

bool Network::read_line(int peer, Line& line, std::string& report) {
  try {
    while (const std::optional<std::string> note = line.receive()) {
      if (note->starts_with(kReport) && report.empty()) report = note->substr(1);
      if (note->starts_with(kBulletin)) bulletins_[peer] = note->substr(1);
      if (note->starts_with(kFarewell)) {
        farewells_[peer] = note->substr(1);
        note_fate(peer, Sign::kFarewell, "left the group");
      }
    }
    return false;
  } catch (const HungUp&) {
    note_fate(peer, Sign::kLineEnded, "exited");
  } catch (const Error& error) {
    note_fate(peer, Sign::kLostConnection, concat("lost its line (", error.what(), ')'));
  }
  return true;
}

void Network::note_fate(int peer, Sign sign, std::string text) {
  // A peer that is leaving closes its idle connections first.
  const Clock::time_point from =
      Clock::now() + kTimeForLastData +
      (sign == Sign::kLostConnection ? kTimeToHangUp : std::chrono::seconds(0));
  Fate& fate = fates_.try_emplace(peer, sign, text, from).first->second;
  if (sign > fate.sign) fate = {sign, std::move(text), std::min(from, fate.counts_from)};
}

void Network::count_callers() {
  has_callers_ = std::ranges::any_of(
      untaken_, [](const auto& entry) { return entry.first.topic == Topic::kHostLinks; });
}

}  // namespace mycoll
