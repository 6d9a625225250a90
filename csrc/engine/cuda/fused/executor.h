#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "engine/cuda/fused/coalescing.h"
#include "engine/cuda/fused/message_order.h"
#include "engine/cuda/kernel_library.h"
#include "engine/cuda/links.h"
#include "engine/cuda/stream_order.h"
#include "engine/cuda/zero_copy/shared_segments.h"

namespace mycoll {

// Runs each call as one kernel, which waits for its peers by spinning. The device's context must be
// current.
class FusedExecutor {
 public:
  FusedExecutor(CudaLinks& links, const KernelLibrary& kernels, GroupContext& context);

  // Must come before any collective, and after all ranks of the host are connected.
  void plan_for(GroupTopology topology);
  [[nodiscard]] Scheduler& scheduler() { return collectives_->scheduler; }

  // The caller keeps collectives in order. `number` is that of the first.
  void launch_collectives(std::span<const Call> calls, uint32_t number, cudaStream_t stream);
  void launch_messages(std::span<const Call> calls, const StreamState& on);
  [[nodiscard]] bool are_messages_done() const;

 private:
  void connect_to(std::vector<int> peers, const AwaitedCall& awaited);
  // Both launch one kernel, and return how many of the calls or exchanges it covers.
  size_t launch_leading(std::span<const Call> calls, std::span<const Job> jobs, size_t most_peers,
                        cudaStream_t stream);
  size_t launch_leading(std::span<const Exchange> exchanges, const StreamState& on);
  void launch_alone(const Call& call, const Job& job, LaunchHeader header, cudaStream_t stream);
  // Both return whether their kernel suits, and so was launched.
  bool try_zero_copy(const Call& call, const Job& job, const LaunchHeader& header,
                     cudaStream_t stream);
  bool try_transfers(std::span<const Job> jobs, const LaunchHeader& header,
                     std::span<const Peer> peers, const GridLimits& grid,
                     cudaStream_t stream) const;
  Job prepare_message(const Call& call);

  CudaLinks& links_;
  const KernelLibrary& kernels_;
  const GroupInfo& group_;
  LocalPeers& local_peers_;
  const GroupRanks& members_;
  const Settings& settings_;
  LaunchBuilder builder_;
  std::unique_ptr<Planning> collectives_;
  std::optional<SharedSegments> segments_;  // If peers' memory is quick to read.
  LaneCursor lane_cursor_;
  std::vector<Job> jobs_;                    // Kept for its memory.
  std::map<uint32_t, Planning> messages_;    // By the number of lanes.
  std::vector<StreamOrder> message_orders_;  // By link_of.
};

}  // namespace mycoll
