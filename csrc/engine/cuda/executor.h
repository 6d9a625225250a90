#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "base/clock.h"
#include "engine/call.h"
#include "topo/rank_topology.h"

namespace mycoll {

class GroupContext;
class Scheduler;

// A cudaStream_t, for code that does not include CUDA's headers.
using StreamHandle = void*;

struct CudaTotals {
  // These two include graphs' replays.
  Duration busy{};
  uint64_t zero_copy_calls = 0;
  uint64_t stream_ordered_calls = 0;
};

// Runs a group's CUDA calls on one device. Calls return once their kernel is enqueued, except that
// the first collective waits for all ranks, and the first message to a peer on this host until that
// peer makes a CUDA call too. Not thread-safe.
class CudaExecutor {
 public:
  virtual ~CudaExecutor() = default;

  [[nodiscard]] virtual int device() const = 0;

  // For collectives. If there has been none, this waits as `next` would.
  virtual Scheduler& scheduler(const Call& next) = 0;

  // Collectives run in the order of these calls, whatever their streams. Those that are passed
  // together may be fused.
  virtual void launch_collectives(std::span<const Call> calls, StreamHandle stream) = 0;
  // Sends and receives that all proceed at once, but in order for each peer and direction.
  virtual void launch_messages(std::span<const Call> calls, StreamHandle stream) = 0;

  virtual CudaTotals totals() = 0;
  // Whether all that was launched has ended.
  virtual bool is_idle() = 0;
  // To be called until it returns true: then peers on other hosts have taken what we sent.
  virtual bool shut_down() = 0;

  // Empty until connected.
  [[nodiscard]] virtual std::string_view transport_to(int peer) const = 0;
};

// Takes this rank's seat, and returns every rank's.
using TopologyExchange = std::function<std::vector<RankTopology>(RankTopology, const AwaitedCall&)>;

// Throws a UsageError in a build without CUDA.
std::unique_ptr<CudaExecutor> make_cuda_executor(int device, const Machine& machine,
                                                 GroupContext& context,
                                                 const TopologyExchange& exchange);

// Runs `action` on a thread of the driver once the stream gets there. It must not block or call
// CUDA. During a graph capture it runs at once.
void run_after(int device, StreamHandle stream, std::function<void()> action);

bool is_built_with_cuda();

// The size of a dma-buf that the driver makes of so much GPU memory, or zero if it makes none.
uint64_t try_dma_buf_export(int device, size_t bytes);

// Whether this thread already uses a GPU. Asking does not initialise CUDA.
bool has_cuda_context();

}  // namespace mycoll
