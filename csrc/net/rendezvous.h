#pragma once

#include <string>
#include <vector>

#include "base/clock.h"
#include "net/mailbox.h"
#include "net/roster.h"
#include "net/store.h"

namespace mycoll {

// Covers everything that ranks exchange: cards, letters, status pages, signatures, inboxes and the
// plans that fill them. Raise it with any change to one of those.
inline constexpr int kWireVersion = 2;

// Publishes our card and returns every rank's address. Throws a Fault that names the ranks which
// do not appear in time, or which differ in wire version, host or `settings`.
std::vector<MailboxAddress> exchange_cards(Store& store, const Roster& roster,
                                           const MailboxAddress& address,
                                           const std::string& settings, Duration timeout);

// To be called once every peer has read our card, because a later group may reuse the store.
void withdraw_card(Store& store, const Roster& roster);

}  // namespace mycoll
