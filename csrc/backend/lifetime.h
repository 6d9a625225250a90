// Makes groups, and sees to it that the process ends well whatever state they are in.
#pragma once

#include <memory>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "backend/work/work.h"

namespace mycoll::backend {

// For tests: the groups that are joined from now on take this host to be `machine`. Null goes back
// to probing.
void pretend_machine(std::shared_ptr<const Machine> machine);

// Returns when all ranks have joined. Settings come from the environment. `is_bound` tells whether
// the program has passed `device_id=`.
Group join_group(Store& store, const GroupRanks& members, Duration timeout, const Tuning& tuning,
                 bool is_bound);
// Joins the group that torch describes or, if it awaits_reconfigure(), one of this rank alone.
Group join_group(const c10d::DistributedBackendOptions& options, const Tuning& tuning,
                 bool is_bound);

// Whether the program has passed `enable_reconfigure=True`, and so names the ranks later.
inline bool awaits_reconfigure([[maybe_unused]] const c10d::DistributedBackendOptions& options) {
#ifdef C10D_BACKEND_HAS_RECONFIGURE
  return options.enable_reconfigure;
#else
  return false;
#endif
}

// For a rank that cannot join: tells the others why, if they turn up within a few seconds.
void decline_group(const c10d::DistributedBackendOptions& options, const std::string& reason);

// Leaves every group when Python exits. Their unfinished calls get `grace` in total to finish.
void leave_all_groups(Duration grace);

// Whether leave_all_groups() has been called.
bool is_exiting();

// Blocks a daemon thread for ever if leave_all_groups() has ended its call. Taking the GIL while
// Python shuts down could end the process with a signal.
void park_if_exiting();

}  // namespace mycoll::backend
