#pragma once

#include <unistd.h>

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "base/settings.h"
#include "engine/cuda/executor.h"
#include "engine/request.h"
#include "net/bootstrap/store.h"
#include "net/local/transport.h"
#include "watch/health_hooks.h"

namespace mycoll {

struct GroupOptions {
  GroupRanks members;
  Duration timeout = std::chrono::minutes(30);
  Settings settings;
  HealthHooks hooks = {};
  std::shared_ptr<LocalTransport> host_transport = make_shm_transport();
  std::shared_ptr<const Machine> machine = std::make_shared<Machine>();
};

struct Stats {
  CallTotals totals;
  Duration waited;
  std::optional<Straggler> straggler;
};

// One rank's handle on a group: the engine's whole interface. Thread-safe.
//
// CPU collectives, CUDA collectives and messages are each ordered on their own. A call throws a
// UsageError if it was refused, and a Fault once the group is broken.
class Communicator {
 public:
  // Returns when all ranks have joined.
  Communicator(Store& store, GroupOptions options);
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  [[nodiscard]] const GroupRanks& members() const;
  // As the group has settled them.
  [[nodiscard]] const Settings& settings() const;

  // Throws what the call itself would, but starts nothing.
  void check_cpu_call(const Call& call) const;
  void check_cuda_call(const Call& call, int device) const;
  // For a collective that is about to be made, with the GPU of its tensors if they have one.
  Algorithm algorithm_for(const Call& call, std::optional<int> device);

  // A CPU call, on this thread.
  void run(Call call);
  // A CPU call, in the background.
  RequestPtr start(Call call, Request::Completion completion = nullptr);
  // Helps the request along. Returns false if the deadline passes first. For a receive, a deadline
  // replaces the group's timeout.
  bool wait(const Request& request, Clock::time_point deadline = Clock::time_point::max());

  // Any number of CUDA collectives, or of sends and receives.
  void launch(std::span<const Call> calls, int device, StreamHandle stream);
  // Empty until the first CUDA call.
  [[nodiscard]] std::optional<int> cuda_device() const;

  // Empty until connected.
  [[nodiscard]] std::string transport_to(int peer, bool on_cuda) const;

  void throw_if_failed() const;
  // Only if a kernel gave up: those that had ended before a fault are still good.
  void throw_if_cuda_failed() const;
  [[nodiscard]] Duration timeout() const;
  void set_timeout(Duration timeout);

  // The oldest first.
  [[nodiscard]] std::vector<CallRecord> last_calls(size_t count) const;
  // Asks the other ranks' watchdogs for their waits, which takes up to a second.
  Stats stats();
  void reset_stats();
  // Since the group was made.
  CudaTotals cuda_totals();
  // Those that the group's fault is blamed on. Empty while it works.
  [[nodiscard]] std::vector<int> missing_ranks() const;

  // Ends every wait of every rank, on the host and on the GPU.
  void abort();
  void abort(const std::string& report);
  // Gives unfinished collectives and sends `patience` to finish, and aborts the group if they do
  // not. Then cancels CPU receives and tells the peers that we are gone.
  void leave(Duration grace);
  // Leaves, and frees the GPU's memory, which waits for all kernels on the device.
  void close(Duration grace);

 private:
  class Core;

  template <class Action>
  auto with_cuda(int device, const Action& action);
  std::vector<RankTopology> exchange_topologies(RankTopology own, const AwaitedCall& awaited);
  void shut_down();
  bool drain_cuda(Clock::time_point deadline);

  std::shared_ptr<const Machine> machine_;
  pid_t owner_ = getpid();      // A forked child must leave its parent's group alone.
  std::shared_ptr<Core> core_;  // Shared with the progress thread.
  mutable std::mutex cuda_mutex_;
  std::unique_ptr<CudaExecutor> cuda_;
  std::mutex totals_mutex_;
  CudaTotals cuda_totals_;  // As last read.
  std::atomic<Duration> cuda_busy_at_reset_ = Duration::zero();
  std::atomic<int> cuda_device_ = -1;
};

}  // namespace mycoll
