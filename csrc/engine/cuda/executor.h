#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/layout/status_page.h"
#include "engine/call.h"
#include "engine/cuda/completions.h"
#include "topo/rank_topology.h"

namespace mycoll {

class GroupContext;
class Scheduler;

// What a group's CUDA calls have added up to so far.
struct CudaTotals {
  Duration busy{};                    // The time spent in kernels, graph replays included.
  uint64_t zero_copy_calls = 0;       // Calls that needed no staging, graph replays included.
  uint64_t stream_ordered_calls = 0;  // Calls given to the stream-ordered executor, replays apart.
};

// The bytes of GPU memory that a group takes on this rank.
struct CudaMemory {
  uint64_t suspendable = 0;  // Staging memory, counted also while it is suspended.
  uint64_t persistent = 0;

  [[nodiscard]] uint64_t total() const { return suspendable + persistent; }
};

// A peer and a direction with sends or receives that have not ended.
struct PendingLink {
  int peer;
  bool is_outgoing;
  bool is_stuck;  // See StatusPage::stuck_messages.
};

// Runs a group's CUDA calls on one device. Calls return once their kernel is enqueued. But unless
// connect() has been called, the first collective waits for all ranks, and the first message to a
// peer on this host waits until that peer makes a CUDA call too.
//
// Callers hold the mutex that the executor was made with. It is unlocked during those waits, so
// that other threads can launch messages. Collectives must be kept apart by other means.
class CudaExecutor {
 public:
  virtual ~CudaExecutor() = default;

  [[nodiscard]] virtual int device() const = 0;

  // Does the set-up of the first collective, which connects all ranks of this host. All ranks must
  // call it.
  virtual void connect() = 0;

  // A stream of high priority for an async launch that begins with `first`. Its value is a
  // StreamHandle. No unrelated call gets that stream while it is busy, or the result is kept.
  virtual std::shared_ptr<void> lease_stream(const Call& first) = 0;

  // The scheduler of the executor that would run the collective `next`. Before the group's first
  // CUDA collective, this connects and waits for all ranks, as launching `next` would.
  virtual Scheduler& scheduler(const Call& next) = 0;

  // Enqueues collectives on `stream`. They run in the order in which they are launched, whatever
  // their streams. Those that are passed together may be coalesced into one kernel.
  virtual void launch_collectives(std::span<const Call> calls, StreamHandle stream) = 0;
  // Enqueues sends and receives on `stream`. They all proceed at once, but in order for each peer
  // and direction.
  virtual MessageTicket launch_messages(std::span<const Call> calls, StreamHandle stream) = 0;
  // A ticket for all messages that have been launched.
  [[nodiscard]] virtual MessageTicket all_messages() const = 0;

  // Reads the totals from the device, without waiting for calls that are still running.
  virtual CudaTotals totals() = 0;
  // Whether every launched call has ended, and its data for other hosts has left this one.
  virtual bool is_idle() = 0;
  // As is_idle(), but whatever the state of the kernels of sends and receives.
  virtual bool is_idle_but_for_messages() = 0;
  // The links whose kernels have not ended. One is stuck if it has said so since the last call.
  virtual std::vector<PendingLink> take_pending_links() = 0;

  // Frees the staging memory on the GPU. All ranks must be idle.
  virtual void suspend() = 0;
  // Restores the staging memory, with its contents and addresses. Waits for the ranks of this host.
  virtual void resume() = 0;
  [[nodiscard]] virtual CudaMemory memory() const = 0;

  // Advances the closing of network connections, without blocking. To be called until it returns
  // true: then peers on other hosts have taken what we sent.
  virtual bool shut_down() = 0;

  // The name of the transport to `peer`, such as "p2p". Empty until connected.
  [[nodiscard]] virtual std::string_view transport_to(int peer) const = 0;
};

// An all-gather of RankTopology: takes this rank's, and returns every rank's. A stall in it is
// reported as a stall of the AwaitedCall.
using TopologyExchange = std::function<std::vector<RankTopology>(RankTopology, const AwaitedCall&)>;

// Makes a group's executor for `device`. `context` and `held` must outlive it. Throws a UsageError
// in a build without CUDA, or if the group is too large for the kernels.
std::unique_ptr<CudaExecutor> make_cuda_executor(int device, const Machine& machine,
                                                 GroupContext& context,
                                                 const TopologyExchange& exchange,
                                                 std::mutex& held);

// Throws an Error if a kernel has left the device unusable, as a device-side assert does.
void check_device(int device);

// Runs `action` on a thread of the driver once the work now in `stream` has ended. `action` must
// not block or call CUDA. During stream capture it runs at once, on this thread.
void run_after(int device, StreamHandle stream, std::function<void()> action);

bool is_built_with_cuda();

// Allocates `bytes` of GPU memory and exports them as a dma-buf, as a test. Returns the dma-buf's
// size, or zero if the driver makes none. Throws an Error if the GPU has no GPUDirect RDMA.
uint64_t try_dma_buf_export(int device, size_t bytes);

// Whether this thread already uses a GPU. Asking does not initialise CUDA.
bool has_cuda_context();

}  // namespace mycoll
