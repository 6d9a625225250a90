// Makes groups, and sees to it that the process ends well whatever state they are in.
#pragma once

#include <memory>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "engine/communicator.h"

namespace mycoll::backend {

std::shared_ptr<Communicator> join_group(const c10d::DistributedBackendOptions& options,
                                         const Tuning& tuning);

// For a rank that cannot join: tells the others why, if they turn up within a few seconds.
void decline_group(const c10d::DistributedBackendOptions& options, const std::string& reason);

// For the interpreter's exit. Unfinished calls of all groups share `patience`.
void leave_all_groups(Duration grace);

// Never returns to a daemon thread whose call was ended by that. Taking the GIL while the
// interpreter shuts down could end the process with a signal.
void park_if_exiting();

}  // namespace mycoll::backend
