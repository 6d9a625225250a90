#include "backend/lifetime.h"

#include <ATen/Context.h>

#include <atomic>
#include <mutex>
#include <ranges>
#include <thread>
#include <vector>

#include "backend/ctrl_c.h"
#include "backend/torch_store.h"
#include "backend/work/callback_pool.h"
#include "backend/work/waiting.h"
#include "base/log.h"
#include "base/per_process.h"
#include "engine/joining.h"

namespace mycoll::backend {
namespace {

struct Groups {
  std::mutex mutex;
  std::vector<std::weak_ptr<Communicator>> all;
  std::shared_ptr<const Machine> pretended_machine;
  std::thread::id exiting_thread;
  std::atomic<bool> are_leaving = false;
};

// The host has run ahead of the failed kernel, so raising at the next call may be too late to keep
// a wrong result out of a checkpoint. NCCL's watchdog ends the process for the same reason.
bool announce_end_of_process(const std::string& report) {
  if (is_exiting()) return false;
  log_line(report, "\nmycoll: ending the process, because a CUDA call gave no result; with ",
           "MYCOLL_ASYNC_ERROR_HANDLING=0 the next call raises instead");
  AbortHooks::finish_all();
  return true;
}

GroupRanks members_of(const c10d::DistributedBackendOptions& options) {
  return {options.group_rank,
          options.group_size,
          {options.global_ranks_in_group.begin(), options.global_ranks_in_group.end()}};
}

std::shared_ptr<const Machine> this_machine(const Settings& settings) {
  auto& groups = per_process<Groups>();
  if (const std::scoped_lock lock(groups.mutex); groups.pretended_machine) {
    return groups.pretended_machine;
  }
  return machine_for(settings);
}

// An Error that is no Fault, such as running out of descriptors, does not name its rank yet.
std::shared_ptr<Communicator> make_communicator(Store& store, GroupOptions options) {
  const std::string own_name = options.members.name(options.members.rank);
  try {
    return std::make_shared<Communicator>(store, std::move(options));
  } catch (const Fault&) {
    throw;
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    throw Fault(concat(own_name, ": ", error.what()));
  }
}

}  // namespace

void pretend_machine(std::shared_ptr<const Machine> machine) {
  auto& groups = per_process<Groups>();
  const std::scoped_lock lock(groups.mutex);
  groups.pretended_machine = std::move(machine);
}

Group join_group(Store& store, const GroupRanks& members, Duration timeout, const Tuning& tuning,
                 bool is_bound) {
  GroupOptions group;
  group.members = members;
  group.timeout = timeout;
  group.settings = Settings::from_environment();
  group.settings.tuning = tuning;
  group.settings.asks_for_reproducible = at::globalContext().deterministicAlgorithms();
  group.settings.is_bound_to_gpu = is_bound && is_built_with_cuda();
  group.machine = this_machine(group.settings);
  const auto abort_hooks = std::make_shared<AbortHooks>();
  // The engine must not own the hooks, since destroying a Python hook takes the GIL.
  group.hooks.on_failure = [weak_hooks = std::weak_ptr(abort_hooks)](const Report& report) {
    if (report.is_abort || is_exiting()) return;
    if (const auto hooks = weak_hooks.lock()) hooks->start();
  };
  if (group.settings.ends_process_on_cuda_fault) {
    group.hooks.on_cuda_fault = announce_end_of_process;
  }
  group.hooks.on_stall = renew_ctrl_c_hook;

  const std::shared_ptr<Communicator> communicator = make_communicator(store, std::move(group));
  auto& groups = per_process<Groups>();
  const std::scoped_lock lock(groups.mutex);
  std::erase_if(groups.all, [](const auto& other) { return other.expired(); });
  groups.all.push_back(communicator);
  return {communicator, abort_hooks};
}

Group join_group(const c10d::DistributedBackendOptions& options, const Tuning& tuning,
                 bool is_bound) {
  TorchStore store(*options.store);
  return join_group(store, awaits_reconfigure(options) ? GroupRanks() : members_of(options),
                    to_duration(options.timeout), tuning, is_bound);
}

void decline_group(const c10d::DistributedBackendOptions& options, const std::string& reason) {
  TorchStore store(*options.store);
  decline_to_join(store, members_of(options), reason, to_duration(options.timeout));
}

void leave_all_groups(Duration grace) {
  auto& groups = per_process<Groups>();
  groups.exiting_thread = std::this_thread::get_id();
  groups.are_leaving = true;
  const Clock::time_point deadline = deadline_after(grace);
  const std::scoped_lock lock(groups.mutex);
  // Newest first, since a group waits for the connections that it forwards for its subgroups.
  for (const auto& group : std::views::reverse(groups.all)) {
    if (const auto communicator = group.lock()) communicator->leave(deadline - Clock::now());
  }
  AbortHooks::finish_all();
  CallbackPool::instance().stop(std::chrono::seconds(5));
}

bool is_exiting() { return per_process<Groups>().are_leaving; }

void park_if_exiting() {
  const auto& groups = per_process<Groups>();
  while (groups.are_leaving && groups.exiting_thread != std::this_thread::get_id()) pause();
}

}  // namespace mycoll::backend
