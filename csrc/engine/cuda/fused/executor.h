#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "engine/cuda/device/kernel_library.h"
#include "engine/cuda/device/sm_budget.h"
#include "engine/cuda/fused/coalescing.h"
#include "engine/cuda/fused/message_order.h"
#include "engine/cuda/links.h"
#include "engine/cuda/stream_order.h"
#include "engine/cuda/zero_copy/shared_segments.h"

namespace mycoll {

// Runs each call as one kernel, which waits for its peers by spinning. The device's context must be
// current.
class FusedExecutor {
 public:
  FusedExecutor(CudaLinks& links, const KernelLibrary& kernels, SmBudget& budget,
                GroupContext& context);

  // Sets up the planning of collectives. Must be called before the first one, and after all ranks
  // of the host are connected.
  void plan_for(const GroupTopology& topology);
  // The scheduler for the collective `call`. Valid after plan_for().
  [[nodiscard]] Scheduler& scheduler(const Call& call) {
    return collectives_.at(use_for(call)).planning.scheduler;
  }

  // Enqueues collectives, coalescing those that can share a kernel. `number` is the call number of
  // the first, and `order` is that of the group's collectives.
  void launch_collectives(std::span<const Call> calls, uint32_t number, StreamOrder& order,
                          const StreamState& on);
  // Enqueues sends and receives, each ordered after the earlier ones with the same peer and
  // direction. Waits for peers on this host that are not yet connected.
  MessageTicket launch_messages(std::span<const Call> calls, const StreamState& on);
  [[nodiscard]] MessageTicket all_messages() const { return {~uint64_t{0}, message_launches_}; }
  // The order of the messages that have the peer and the direction of `message`.
  [[nodiscard]] const StreamOrder& order_of(const Call& message) { return link_for(message).order; }
  // Whether the kernels of all sends and receives have ended.
  [[nodiscard]] bool are_messages_done() const;
  // See CudaExecutor::take_pending_links().
  std::vector<PendingLink> take_pending_links();

 private:
  // The messages to one peer, or from one.
  struct MessageLink {
    MessageLink(SmBudget& budget, const Call& first, uint32_t slot)
        : order(budget),
          peer(static_cast<int>(first.root)),
          is_outgoing(first.collective == Collective::kSend),
          own_bit(uint64_t{1} << slot),
          depends_on(own_bit) {}

    StreamOrder order;
    int peer;
    bool is_outgoing;
    uint64_t own_bit;  // In MessageTicket::slots.
    // The bits of the links whose messages must end for this link's latest one to end: its own, and
    // those of the batches that it is part of or queued behind.
    uint64_t depends_on;
  };

  // The state of the collectives on the links for one LinkUse.
  struct Collectives {
    Collectives(int rank, const ExecutorCaps& caps, const GroupTopology& topology)
        : planning(rank, caps, topology, Sequence::kCuda) {}

    Planning planning;
    LaneCursor lane_cursor;
  };

  [[nodiscard]] LinkUse use_for(const Call& call) const {
    return link_use_for(call.collective, settings_, links_.hosts());
  }
  // Enqueues collectives that all run on the links for `use`.
  void launch_collectives_on(LinkUse use, std::span<const Call> calls, uint32_t number,
                             StreamOrder& order, const StreamState& on);
  // The limits for a kernel with `lanes` that has been granted `blocks`, which may be zero.
  [[nodiscard]] GridLimits collective_grid(uint32_t blocks, uint32_t lanes) const;
  MessageLink& link_for(const Call& message);
  // Connects those of `peers` that are not yet connected, and wakes the proxy threads if the group
  // uses them.
  void connect_to(std::vector<int> peers, LinkUse use, const AwaitedCall& awaited);
  // Launches the first call, with as many of the next as can share its kernel, and returns how many
  // calls that was. The jobs name at most `most_peers` peers.
  size_t launch_leading(std::span<const Call> calls, std::span<const Job> jobs, size_t most_peers,
                        const GridLimits& grid, cudaStream_t stream);
  // Launches one kernel with as many of the leading exchanges as fit, and returns how many that
  // was. Adds the links that the kernel depends on to `ticket`.
  size_t launch_leading(std::span<const Exchange> exchanges, MessageTicket& ticket,
                        const StreamState& on);
  // Launches a call that shares no kernel: a zero-copy attempt if possible, and then Job::kernel.
  void launch_alone(const Call& call, const Job& job, LaunchHeader header, const GridLimits& grid,
                    cudaStream_t stream);
  // DirectLaunch::polls_header_first, for a job that has chosen a direct kernel.
  [[nodiscard]] bool polls_header_first(const Call& call, const Job& job) const;
  // Copies a call's input to its output, and runs it there. That halves its parts, and so keeps a
  // plan from being cut that the scheduler has sized for one kernel.
  void launch_in_place(const Call& call, Job job, const LaunchHeader& header,
                       const GridLimits& grid, cudaStream_t stream);
  // Whether jobs that share a launch need the interpreter that can code.
  [[nodiscard]] bool may_code(std::span<const Job> jobs) const;
  [[nodiscard]] const Kernel& interpreter_for(std::span<const Job> jobs) const;
  // Launches the zero-copy kernel if the call suits it and its buffer can be shared, and returns
  // whether it did. The usual kernel must follow in either case, since only the GPUs learn whether
  // all ranks take part.
  bool try_zero_copy(const Call& call, const Job& job, const LaunchHeader& header,
                     const GridLimits& grid, cudaStream_t stream);
  // Launches the transfer kernel if it can run all of `jobs`, and returns whether it did.
  bool try_transfers(std::span<const Job> jobs, const LaunchHeader& header,
                     std::span<const Peer> peers, const GridLimits& grid,
                     cudaStream_t stream) const;
  // Launches the serial kernel if it can run `job`, and returns whether it did.
  bool try_serial(const Job& job, const LaunchHeader& header, std::span<const Peer> peers,
                  const GridLimits& grid, cudaStream_t stream) const;
  Job prepare_message(const Call& call);

  CudaLinks& links_;
  const KernelLibrary& kernels_;
  SmBudget& budget_;
  Health& health_;
  const GroupInfo& group_;
  LocalPeers& local_peers_;
  const GroupRanks& members_;
  const Settings& settings_;
  LaunchBuilder builder_;
  std::map<LinkUse, Collectives> collectives_;
  // For zero-copy calls. Empty unless all ranks share a GPU or are joined by NVLink.
  std::optional<SharedSegments> segments_;
  // Scratch space, kept to reuse its allocation. Messages have their own, since they may be
  // launched while a collective waits for a peer to connect.
  std::vector<Job> collective_jobs_;
  std::vector<Job> message_jobs_;
  // For sends and receives, by their number of lanes and by whether they stay within the host.
  std::map<std::pair<uint32_t, bool>, Planning> messages_;
  std::map<size_t, MessageLink> message_links_;  // By link_of(). Only those that have been used.
  uint64_t message_launches_ = 0;
};

}  // namespace mycoll
