#include "backend/lifetime.h"

#include <ATen/Context.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <vector>

#include "backend/callback_pool.h"
#include "backend/planning.h"
#include "backend/waiting.h"
#include "base/log.h"
#include "base/per_process.h"

namespace mycoll::backend {
namespace {

struct Groups {
  std::mutex mutex;
  std::vector<std::weak_ptr<Communicator>> all;
  std::thread::id exiting_thread;
  std::atomic<bool> are_leaving = false;
};

class TorchStore final : public Store {
 public:
  explicit TorchStore(c10d::Store& store) : store_(store) {}

  void set(const std::string& key, const std::string& value) override { store_.set(key, value); }
  void append(const std::string& key, const std::string& value) override {
    store_.append(key, {value.begin(), value.end()});
  }
  std::string peek(const std::string& key) override {
    return store_.check({key}) ? store_.get_to_str(key) : "";
  }
  std::string host() override {
    auto* prefixed = dynamic_cast<c10d::PrefixStore*>(&store_);
    const c10d::Store* inner =
        prefixed != nullptr ? prefixed->getUnderlyingNonPrefixStore().get() : &store_;
    if (const auto* tcp = dynamic_cast<const c10d::TCPStore*>(inner)) return tcp->getHost();
    const char* named = std::getenv("MASTER_ADDR");
    return named != nullptr ? named : "";
  }

 private:
  c10d::Store& store_;
};

// The host has run ahead of the failed kernel, so raising at the next call may be too late to keep
// a wrong result out of a checkpoint. NCCL's watchdog ends the process for the same reason.
void end_process(const std::string& report) {
  if (per_process<Groups>().are_leaving) return log_line(report);
  log_line(report, "\nmycoll: ending the process, because a CUDA call gave no result; with ",
           "TORCH_NCCL_ASYNC_ERROR_HANDLING=0 the next call raises instead");
  std::_Exit(EXIT_FAILURE);
}

bool ends_process_on_cuda_fault() {
  const char* setting = std::getenv("TORCH_NCCL_ASYNC_ERROR_HANDLING");
  return setting == nullptr || std::string_view(setting) != "0";
}

}  // namespace

std::shared_ptr<Communicator> join_group(const c10d::DistributedBackendOptions& options,
                                         const Tuning& tuning) {
  GroupOptions group;
  group.roster = {options.group_rank,
                  options.group_size,
                  {options.global_ranks_in_group.begin(), options.global_ranks_in_group.end()}};
  group.timeout = to_duration(options.timeout);
  group.settings = Settings::from_environment();
  group.settings.tuning = tuning;
  group.settings.asks_for_reproducible = at::globalContext().deterministicAlgorithms();
  group.machine = this_machine();
  if (ends_process_on_cuda_fault()) group.on_cuda_fault = end_process;

  TorchStore store(*options.store);
  auto communicator = std::make_shared<Communicator>(store, std::move(group));
  auto& groups = per_process<Groups>();
  const std::scoped_lock lock(groups.mutex);
  std::erase_if(groups.all, [](const auto& other) { return other.expired(); });
  groups.all.push_back(communicator);
  return communicator;
}

void leave_all_groups(Duration patience) {
  auto& groups = per_process<Groups>();
  groups.exiting_thread = std::this_thread::get_id();
  groups.are_leaving = true;
  const Clock::time_point deadline = deadline_after(patience);
  const std::scoped_lock lock(groups.mutex);
  for (const auto& group : groups.all) {
    if (const auto communicator = group.lock()) communicator->leave(deadline - Clock::now());
  }
  CallbackPool::instance().stop(std::chrono::seconds(5));
}

void park_if_exiting() {
  const auto& groups = per_process<Groups>();
  while (groups.are_leaving && groups.exiting_thread != std::this_thread::get_id()) pause();
}

}  // namespace mycoll::backend
