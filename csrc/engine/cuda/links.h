#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "base/settings.h"
#include "engine/cuda/device/sm_budget.h"
#include "engine/cuda/device/staging_share.h"
#include "engine/cuda/executor.h"
#include "engine/cuda/launch_builder.h"
#include "engine/cuda/proxy/remotes.h"
#include "engine/group_context.h"
#include "net/local/connector.h"
#include "net/local/device_chunk.h"
#include "os/cuda_api.h"

namespace mycoll {

// The memory that a group's kernels work with: inboxes, counters and the status page. The device's
// context must be current for every call.
//
// An inbox has lanes for collectives, and then lanes for messages (sends and receives). On one
// host, their number follows its owner's StagingShare, and ranks use those that they all have.
// Across hosts, ranks cannot all ask each other for their shares, so the number is fixed.
class CudaLinks {
 public:
  // `held` is the mutex that callers hold. It is unlocked while they wait for a peer.
  CudaLinks(int device, const Machine& machine, GroupContext& context, SmBudget& budget,
            std::mutex& held);

  [[nodiscard]] const Hosts& hosts() const { return hosts_; }
  // The links to other hosts. Null unless the group's kernels cross the network.
  [[nodiscard]] const CudaRemotes* remotes() const { return remotes_.get(); }

  // Connects to `peers`. Waits for those on this host, reporting a stall as one of `awaited`;
  // remote ones connect in the background. A failure aborts the group and throws a Fault.
  void connect(const std::vector<int>& peers, const AwaitedCall& awaited);
  // The policy for waiting for local peers on behalf of `awaited`, which lets other threads in.
  [[nodiscard]] WaitPolicy wait_policy(const AwaitedCall& awaited) const;
  // Whether kernels may name `peer`. For a remote one, the network connection may still be pending.
  [[nodiscard]] bool is_connected(int peer) const {
    return collective_peers_[peer].memory.inbox != nullptr;
  }
  // The name of the transport to `peer`. Empty until connected.
  [[nodiscard]] std::string_view transport_to(int peer) const;

  // Whether LinkProfile::may_code holds for any connected peer.
  [[nodiscard]] bool has_coded_links() const { return has_coded_links_; }
  // Allocates LaunchHeader::scratch. To be called once, when all ranks of the host are connected.
  void allocate_scratch();

  // Frees the staging memory on the GPU. No rank's kernels may be using the links.
  void suspend();
  // Undoes suspend(), and waits for the connected ranks of this host.
  void resume(const AwaitedCall& awaited);
  [[nodiscard]] CudaMemory memory() const;

  // This rank's GPU and NIC, and the local peers that it cannot reach by P2P. Valid once all ranks
  // of the host are connected.
  [[nodiscard]] RankTopology rank_topology() const;

  [[nodiscard]] int device() const { return device_; }
  // Whether processes of the group share a GPU without MPS, so that their kernels never run at the
  // same time. Valid once all ranks of the host are connected.
  [[nodiscard]] bool is_time_sliced() const { return is_time_sliced_; }
  // Whether the streams of all the host's ranks can wait on 64-bit words, as the stream-ordered
  // executor needs. Valid once they are all connected.
  [[nodiscard]] bool has_stream_waits() const { return has_stream_waits_; }
  // The smallest StagingShare among the host's ranks, in blocks. Valid once they are all connected.
  [[nodiscard]] uint32_t least_share() const { return least_share_; }

  // New instances of the allowed transports within a host, best first, for making a Connector.
  [[nodiscard]] std::vector<std::shared_ptr<LocalTransport>> make_transports() const;

  // Copies the GroupState from the device, without waiting for the group's kernels.
  [[nodiscard]] GroupState read_state() const;

  // The links for collectives, by rank.
  [[nodiscard]] std::span<const Peer> collective_peers() const { return collective_peers_; }
  // The links for sends and receives, by rank.
  [[nodiscard]] std::span<const Peer> message_peers() const { return message_peers_; }

  // The header for a collective's kernel, with the fields that depend on the call left zero.
  [[nodiscard]] LaunchHeader collective_header() const;
  // The header for a kernel of sends and receives, with the fields that depend on the calls left
  // zero.
  [[nodiscard]] LaunchHeader message_header() const;

  // The most blocks that a kernel gets.
  [[nodiscard]] uint32_t max_blocks() const { return max_blocks_; }
  // The limits for a collective's kernel that is alone on the GPU. They allow a worker for each
  // lane.
  [[nodiscard]] GridLimits collective_grid() const { return collective_grid(max_blocks_); }
  // The limits for a collective's kernel that has been granted `blocks`, which may be zero.
  [[nodiscard]] GridLimits collective_grid(uint32_t blocks) const;
  // How many lanes for messages both this rank and `peer` have. Valid once connected.
  [[nodiscard]] uint32_t message_lanes_to(int peer) const { return message_lanes_[peer]; }

 private:
  struct Label;

  [[nodiscard]] LinkLayout collective_layout(uint32_t blocks) const;
  [[nodiscard]] LinkLayout message_layout(uint32_t blocks) const;
  [[nodiscard]] size_t counter_bytes() const;
  [[nodiscard]] Label label_of(int rank) const;
  [[nodiscard]] size_t inbox_bytes(uint32_t blocks) const;
  // What is added to an inbox's address for message_layout(), if its owner's share is `blocks`.
  [[nodiscard]] size_t messages_at(uint32_t blocks) const;
  // Adds the local peers that have connected since the last call, and adjusts the limits to them.
  void refresh();
  // The profile of the link to a rank of this host, which must be connected.
  LinkProfile profile_of(int local_peer);
  void add_peer(const Peer& peer, uint32_t its_blocks);

  int device_;
  Health& health_;
  SmBudget& budget_;
  std::mutex& held_;
  const Hosts& hosts_;
  const Settings& settings_;
  GpuAffinity affinity_;
  uint32_t network_lanes_;  // The fixed number of lanes for collectives across hosts; else zero.
  StagingShare share_;
  // The most blocks that every rank of this host has lanes for and can keep resident at once. Ranks
  // that are connected to all of those agree on it.
  uint32_t max_blocks_;
  uint32_t least_share_;
  bool is_time_sliced_ = false;
  bool has_stream_waits_ = true;
  std::string label_;  // This rank's Label, as text.
  cuda::Stream stream_;
  cuda::Pinned status_;
  cuda::DeviceBuffer counters_;
  cuda::DeviceBuffer state_;
  std::shared_ptr<DeviceChunk> scratch_;
  uint32_t scratch_slots_ = 0;
  bool has_coded_links_ = false;
  std::optional<bool> is_host_memory_slow_;  // Empty until a link through it has been timed.
  Connector connector_;
  std::unique_ptr<CudaRemotes> remotes_;
  std::vector<Peer> collective_peers_;
  std::vector<Peer> message_peers_;
  std::vector<uint32_t> message_lanes_;
};

}  // namespace mycoll
