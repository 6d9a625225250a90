#include "net/rendezvous.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>

#include "base/error.h"

namespace mycoll {
namespace {

using namespace std::chrono_literals;

// How long a rank gets to replace a card that may be left over from a failed start.
constexpr Duration kStaleCardGrace = 3s;

// A line of words. The first two keep their meaning in every version.
struct Card {
  int version = 0;
  MailboxAddress address;
  std::string host;
  int ranks = 0;
  std::string settings;

  [[nodiscard]] std::string write() const {
    return concat("mycoll ", version, ' ', address.name, ' ', address.secret, ' ', host, ' ', ranks,
                  ' ', settings);
  }

  static Card read(const std::string& text) {
    Card card;
    std::istringstream words(text);
    std::string product;
    words >> product >> card.version >> card.address.name >> card.address.secret >> card.host >>
        card.ranks >> std::ws;
    std::getline(words, card.settings);
    return card;
  }
};

std::string key_of(int rank) { return concat("mycoll/card/", rank); }

// Equal for processes that can reach each other's mailboxes.
std::string host_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network{};
  stat("/proc/thread-self/ns/net", &network);
  return concat(boot, '/', network.st_ino);
}

std::optional<std::string> objection_to(const Card& theirs, const Card& ours) {
  if (theirs.version != ours.version) {
    return concat("speaks wire version ", theirs.version, " and this rank version ", ours.version,
                  "; install the same mycoll for all ranks");
  }
  if (theirs.host != ours.host) {
    return "is on another host or in another network namespace; this version of mycoll connects "
           "only the ranks of one host";
  }
  if (theirs.ranks != ours.ranks) {
    return concat("expects ", theirs.ranks, " ranks and this rank ", ours.ranks);
  }
  std::istringstream their_words(theirs.settings);
  std::istringstream our_words(ours.settings);
  for (std::string our_word; our_words >> our_word;) {
    std::string their_word;
    their_words >> their_word;
    if (their_word != our_word) {
      return concat("has ", their_word, " and this rank ", our_word, "; all ranks must agree");
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<MailboxAddress> exchange_cards(Store& store, const Roster& roster,
                                           const MailboxAddress& address,
                                           const std::string& settings, Duration timeout) {
  const Card ours{kWireVersion, address, host_identity(), roster.ranks, settings};
  store.set(key_of(roster.rank), ours.write());

  std::vector<MailboxAddress> addresses(roster.ranks);
  addresses[roster.rank] = address;
  std::vector<int> missing = roster.peers();
  const Clock::time_point deadline = deadline_after(timeout);
  Clock::time_point grace_ends = Clock::time_point::max();

  const auto has_joined = [&](int peer) {
    const std::string text = store.peek(key_of(peer));
    if (text.empty()) return false;
    const Card theirs = Card::read(text);
    const bool alive = Mailbox::is_open(theirs.address);
    if (const auto objection = objection_to(theirs, ours)) {
      grace_ends = std::min({grace_ends, deadline, deadline_after(kStaleCardGrace)});
      if (!alive && Clock::now() < grace_ends) return false;
      throw Fault(concat(roster.name(peer), ' ', *objection));
    }
    addresses[peer] = theirs.address;
    return alive;
  };

  for (Duration pause = 200us;; pause = std::min<Duration>(2 * pause, 50ms)) {
    const bool is_last_try = Clock::now() >= deadline;
    std::erase_if(missing, has_joined);
    if (missing.empty()) return addresses;
    if (is_last_try) {
      throw Fault(concat(roster.names(missing), " did not join the group within ",
                         in_seconds(timeout), " s"));
    }
    std::this_thread::sleep_for(pause);
  }
}

void withdraw_card(Store& store, const Roster& roster) { store.set(key_of(roster.rank), ""); }

}  // namespace mycoll
