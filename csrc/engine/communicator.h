#pragma once

#include <unistd.h>

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "base/hosts.h"
#include "base/settings.h"
#include "engine/cuda/executor.h"
#include "engine/membership/subgroups.h"
#include "engine/request.h"
#include "net/bootstrap/store.h"
#include "net/local/transport.h"
#include "net/traffic_meter.h"
#include "watch/health_hooks.h"

namespace mycoll {

class SharedExecutor;

struct GroupOptions {
  GroupRanks members;
  Duration timeout = std::chrono::minutes(30);
  Settings settings;
  HealthHooks hooks = {};
  // Carries CPU tensors between the ranks of one host.
  std::shared_ptr<LocalTransport> local_transport = make_shm_transport();
  // This host's GPUs and NICs, and how they are connected.
  std::shared_ptr<const Machine> machine = std::make_shared<Machine>();
};

// A rank's statistics since the group was made, or since Communicator::reset_stats().
struct Stats {
  CallTotals totals;
  // The time spent waiting for peers, on the host and on the GPU.
  Duration waited;
  // The rank that the others wait for. Empty if none stands out, or if the group has failed.
  std::optional<Straggler> straggler;
  Traffic traffic;
  uint64_t outages = 0;  // See Network::outages().
};

// One rank's handle on a group: the engine's whole interface. Thread-safe.
//
// CPU collectives, CUDA collectives and point-to-point messages are three independent sequences,
// with no ordering between them. A call throws a UsageError if its arguments are refused, and a
// Fault once the group has failed.
class Communicator {
 public:
  // Returns when all ranks have joined.
  Communicator(Store& store, GroupOptions options);
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  [[nodiscard]] const GroupRanks& members() const;
  [[nodiscard]] const Hosts& hosts() const;
  // The settings in effect. `is_reproducible` is set if any rank asked for it.
  [[nodiscard]] const Settings& settings() const;
  [[nodiscard]] Subgroups& subgroups();

  // The mode to put into the group's next calls. It starts as Settings::compression.
  [[nodiscard]] Compression compression() const { return compression_; }
  // Throws a UsageError if the settings rule the mode out. Other ranks are not told.
  void set_compression(Compression mode);

  // Throws the UsageError with which run() or start() would refuse the call, but starts nothing.
  void check_cpu_call(const Call& call) const;
  // Throws the UsageError with which launch() would refuse the call, but starts nothing.
  void check_cuda_call(const Call& call, int device) const;
  // The algorithm that a collective will use. `device` is the GPU of its tensors, or empty for CPU
  // tensors. The call must be about to be made: before the group's first CUDA collective, this
  // waits for all ranks as that collective would.
  Algorithm algorithm_for(const Call& call, std::optional<int> device);

  // The time that the cost model expects a call to take. It waits for all ranks when
  // algorithm_for() would.
  Duration estimate(const Call& call, std::optional<int> device);

  // Runs a CPU call to its end on this thread, and throws its error if it fails.
  void run(Call call);
  // Starts a CPU call, which the progress thread drives in the background.
  RequestPtr start(Call call, Request::Completion completion = nullptr);
  // Drives the group's CPU calls on this thread until the request has succeeded or failed. Returns
  // false if the deadline passes first. A deadline beyond the group's timeout replaces that.
  bool wait(const RequestPtr& request, Clock::time_point deadline = Clock::time_point::max());
  // Notes that something waits for the request by other means than wait(). A send or a receive can
  // time out only while something waits for it.
  void mark_awaited(const RequestPtr& request);
  // Waits until the CPU and CUDA collectives have ended, or the deadline has passed.
  void wait_for_collectives(Clock::time_point deadline);

  // Sets the group up for CUDA calls on `device` now, so that no later one waits for a peer to do
  // so. Waits for all ranks. Does nothing if the group cannot have CUDA calls, or unless all its
  // ranks have Settings::is_bound_to_gpu.
  void connect(int device);
  // A private stream for async calls that begin with `first`; see CudaExecutor::lease_stream().
  std::shared_ptr<void> lease_stream(const Call& first, int device);
  // Enqueues CUDA calls on `stream`. They must be all collectives, or all sends and receives. With
  // a `completion`, they are timed on the GPU, and it runs as for when_done(). The ticket
  // is empty for collectives.
  MessageTicket launch(std::span<const Call> calls, int device, StreamHandle stream,
                       CudaCompletions::Completion completion = nullptr);
  // Notes that something waits for the ticket's sends and receives, which lets them time out.
  void mark_awaited(const MessageTicket& ticket);
  // The private stream that has the unfinished async collectives, if any. Null before the first
  // CUDA call.
  std::shared_ptr<void> collectives_stream();
  // Runs `completion` within kCheckInterval after the work that is now in `stream` has ended, or
  // when the group is left. If the stream is being captured, it runs at once.
  void when_done(int device, StreamHandle stream, CudaCompletions::Completion completion);
  // The GPU that this rank uses in the group. Empty until the first CUDA call.
  [[nodiscard]] std::optional<int> cuda_device() const;

  // Waits for all calls on the GPU and for all ranks, and then frees the group's staging memory
  // there. CUDA calls are refused until resume(). Does nothing if the group is suspended.
  void suspend();
  // Undoes suspend(), and waits for all ranks. Does nothing unless the group is suspended.
  void resume();
  [[nodiscard]] bool is_suspended() const;
  [[nodiscard]] CudaMemory cuda_memory() const;

  // The name of the transport to `peer` for CUDA or CPU tensors, such as "shm". Empty until that
  // link is connected.
  [[nodiscard]] std::string transport_to(int peer, bool on_cuda) const;

  void throw_if_failed() const;
  // Throws the group's Fault only if one of this rank's kernels gave up. The results of kernels
  // that ended before a fault are still valid.
  void throw_if_cuda_failed() const;
  // The group's report, which may take a second to be written. Empty while the group works.
  [[nodiscard]] std::optional<Report> failure() const;
  // The group's timeout, without its extensions.
  [[nodiscard]] Duration timeout() const;
  void set_timeout(Duration timeout);
  // Adds to the timeout of all calls, also those in flight. A negative value takes that back.
  void extend_timeout(Duration extension);

  // This rank's latest calls, up to `count` of them, with the oldest first.
  [[nodiscard]] std::vector<CallRecord> last_calls(size_t count) const;
  // This rank's statistics. To find the straggler it asks the other ranks' watchdogs how long they
  // have waited, which takes up to a second.
  Stats stats();
  void reset_stats();
  // The CUDA executor's counters since the group was made; reset_stats() does not clear them. While
  // another thread is in a CUDA call, returns the values last read.
  CudaTotals cuda_totals();
  // See Recovery::missing_ranks().
  [[nodiscard]] std::vector<int> missing_ranks() const;
  // Notes that the global ranks of `group` are this group's ranks. See Recovery.
  void add_dependent(const Communicator& group);
  // Agrees with the other ranks on leaving `excluded` out, and describes the group that they are
  // then to make. Throws a UsageError for a bad list, and otherwise as ShrinkAgreement::reach()
  // does.
  Subgroup agree_to_shrink(Store& store, std::span<const int> excluded, Duration timeout);

  // Aborts the group, which ends every wait of every rank, on the host and on the GPU.
  void abort();
  // Aborts the group as a failure, with `report` as the text of the Fault that all ranks throw.
  void abort(const std::string& report);
  // Ends this rank's use of the group. Gives unfinished collectives and sends `grace` to finish,
  // and aborts the group if they do not. Meanwhile it discards the CPU messages that it has no
  // receive for. For CUDA messages, see SharedExecutor::finish_before_leaving(). Then it cancels
  // receives, tells the peers that we are gone, and waits for the ranks whose connections it
  // forwards.
  void leave(Duration grace);
  // Calls leave() and frees the group's GPU memory.
  void close(Duration grace);

 private:
  class Core;

  std::unique_ptr<CudaExecutor> make_executor(int device, std::mutex& held);
  std::vector<RankTopology> exchange_topologies(RankTopology own, const AwaitedCall& awaited);
  void complete_after(int device, StreamHandle stream, std::unique_ptr<StreamEvent> start,
                      CudaCompletions::Completion completion);
  // Waits, up to Network::kShutdownTimeout, until peers on other hosts have taken all that we sent.
  void shut_down();

  std::shared_ptr<const Machine> machine_;
  std::atomic<Compression> compression_;
  pid_t owner_ = getpid();      // The creating process. A forked child must not touch the group.
  std::shared_ptr<Core> core_;  // Shared with the progress thread and the CUDA monitor.
  std::unique_ptr<SharedExecutor> cuda_;
  std::atomic<Duration> cuda_busy_at_reset_ = Duration::zero();
};

}  // namespace mycoll
