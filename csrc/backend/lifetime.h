// Makes groups, and sees to it that the process ends well whatever state they are in.
#pragma once

#include <memory>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "engine/communicator.h"

namespace mycoll::backend {

std::shared_ptr<Communicator> join_group(const c10d::DistributedBackendOptions& options,
                                         const Tuning& tuning);

// For the interpreter's exit. Unfinished calls of all groups share `patience`.
void leave_all_groups(Duration patience);

}  // namespace mycoll::backend
