#pragma once

#include <vector>

#include "engine/cuda/device/kernel_library.h"
#include "engine/cuda/links.h"
#include "engine/cuda/stream/lowering.h"
#include "engine/cuda/stream_order.h"

namespace mycoll {

// The stream-ordered executor: runs the collectives of a group on one host as stream memory
// operations, copies and short kernels. It holds no multiprocessor while it waits, so the GPU can
// compute meanwhile, or switch to another time-sliced rank. The device's context must be current.
class StreamExecutor final : StreamSink {
 public:
  // Connects inboxes of its own, and so waits for all ranks. `links` must be connected to all of
  // them.
  StreamExecutor(const CudaLinks& links, const KernelLibrary& kernels, GroupContext& context,
                 GroupTopology topology, const AwaitedCall& awaited);

  [[nodiscard]] Scheduler& scheduler() { return planning_.scheduler; }
  // Enqueues the collective with call number `number`. The caller orders it after the group's
  // earlier collectives.
  void launch(const Call& call, uint32_t number, const StreamState& on);

  // The connector of this executor's inboxes, which are suspended along with the links'.
  [[nodiscard]] Connector& connector() { return connector_; }

 private:
  std::vector<StreamPeer> connect(Health& health, const AwaitedCall& awaited);

  void run(std::span<const WordOperation> operations) override;
  void copy(std::span<const Copy> copies) override;
  void compute(const Job& job) override;

  const CudaLinks& links_;
  const KernelLibrary& kernels_;
  uint32_t slot_bytes_;
  Connector connector_;
  std::vector<cuda::Pinned> pages_;
  Planning planning_;
  StreamLowering lowering_;
  LaunchBuilder builder_;
  std::vector<CUstreamBatchMemOpParams> batch_;
  // The stream and the properties of the call that launch() is enqueuing.
  cudaStream_t stream_ = nullptr;
  bool is_captured_ = false;
  bool is_timed_ = false;
};

}  // namespace mycoll
