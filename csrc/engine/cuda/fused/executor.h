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

  // Sets up the planning of collectives. Must be called before the first one, and after all ranks
  // of the host are connected.
  void plan_for(GroupTopology topology);
  // The scheduler for collectives. Valid after plan_for().
  [[nodiscard]] Scheduler& scheduler() { return collectives_->scheduler; }

  // Enqueues collectives, coalescing those that can share a kernel. `number` is the call number of
  // the first. The caller orders them after the group's earlier collectives.
  void launch_collectives(std::span<const Call> calls, uint32_t number, cudaStream_t stream);
  // Enqueues sends and receives, each ordered after the earlier ones with the same peer and
  // direction. Waits for peers on this host that are not yet connected.
  void launch_messages(std::span<const Call> calls, const StreamState& on);
  // Whether the kernels of all sends and receives have ended.
  [[nodiscard]] bool are_messages_done() const;

 private:
  // Connects those of `peers` that are not yet connected, and wakes the proxy threads if the group
  // uses them.
  void connect_to(std::vector<int> peers, const AwaitedCall& awaited);
  // Launches the first call, with as many of the next as can share its kernel, and returns how many
  // calls that was. The jobs name at most `most_peers` peers.
  size_t launch_leading(std::span<const Call> calls, std::span<const Job> jobs, size_t most_peers,
                        cudaStream_t stream);
  // Launches one kernel with as many of the leading exchanges as fit, and returns how many that
  // was.
  size_t launch_leading(std::span<const Exchange> exchanges, const StreamState& on);
  // Launches a call that shares no kernel: a zero-copy attempt if possible, and then Job::kernel.
  void launch_alone(const Call& call, const Job& job, LaunchHeader header, cudaStream_t stream);
  // The interpreter kernel for jobs that share a launch.
  [[nodiscard]] const Kernel& interpreter_for(std::span<const Job> jobs) const;
  // Launches the zero-copy kernel if the call suits it and its buffer can be shared, and returns
  // whether it did. The usual kernel must follow in either case, since only the GPUs learn whether
  // all ranks take part.
  bool try_zero_copy(const Call& call, const Job& job, const LaunchHeader& header,
                     cudaStream_t stream);
  // Launches the transfer kernel if it can run all of `jobs`, and returns whether it did.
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
  // For zero-copy calls. Empty unless all ranks share a GPU or are joined by NVLink.
  std::optional<SharedSegments> segments_;
  LaneCursor lane_cursor_;
  std::vector<Job> jobs_;                    // Scratch space, kept to reuse its allocation.
  std::map<uint32_t, Planning> messages_;    // For sends and receives, by their number of lanes.
  std::vector<StreamOrder> message_orders_;  // Indexed by link_of().
};

}  // namespace mycoll
