// What every adapter needs before it makes a Communicator.
#pragma once

#include <memory>
#include <string>

#include "engine/communicator.h"

namespace mycoll {

// This host's GPUs and NICs, from the probe and from the topology file that `settings` names.
std::shared_ptr<const Machine> machine_for(const Settings& settings);

// For a rank that cannot join: tells the others why, if they turn up within a few seconds.
void decline_to_join(Store& store, const GroupRanks& members, const std::string& reason,
                     Duration timeout = Duration::max());

}  // namespace mycoll
