#include "engine/joining.h"

#include <algorithm>

#include "net/bootstrap/rendezvous.h"
#include "topo/probe/probe.h"

namespace mycoll {

std::shared_ptr<const Machine> machine_for(const Settings& settings) {
  return std::make_shared<Machine>(this_host(settings.topology_file, settings.log)->machine());
}

void decline_to_join(Store& store, const GroupRanks& members, const std::string& reason,
                     Duration timeout) try {
  // The caller's own error must not be kept waiting for long.
  Rendezvous(store, members, "", std::min<Duration>(timeout, std::chrono::seconds(5))).fail(reason);
} catch (const Fault&) {  // NOLINT(bugprone-empty-catch): the caller has the reason.
}

}  // namespace mycoll
