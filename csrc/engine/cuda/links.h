#pragma once

#include <span>
#include <vector>

#include "base/settings.h"
#include "engine/cuda/launch_builder.h"
#include "engine/cuda/proxy/remotes.h"
#include "engine/cuda/staging_share.h"
#include "engine/group_context.h"
#include "net/local/connector.h"
#include "os/cuda_api.h"

namespace mycoll {

// The memory that a group's kernels work with: inboxes, counters and the status page. An inbox has
// lanes for collectives and then for messages, as many as its owner's share allows, and ranks use
// those that they all have; across hosts, where they cannot all ask each other, the number is
// fixed. The device's context must be current for every call.
class CudaLinks {
 public:
  CudaLinks(int device, const Machine& machine, GroupContext& context);

  [[nodiscard]] const Hosts& hosts() const { return hosts_; }
  // Null unless the group's kernels cross the network.
  [[nodiscard]] const CudaRemotes* remotes() const { return remotes_.get(); }

  // Waits for the peers on this host.
  void connect(const std::vector<int>& peers, const AwaitedCall& awaited);
  [[nodiscard]] bool is_connected(int peer) const {
    return collective_peers_[peer].memory.inbox != nullptr;
  }
  [[nodiscard]] std::string_view transport_to(int peer) const;

  // Complete once all ranks of the host are connected.
  [[nodiscard]] RankTopology rank_topology() const;

  [[nodiscard]] int device() const { return device_; }
  // Both are known once all ranks of the host are connected. Without MPS, ranks on one GPU do.
  [[nodiscard]] bool is_time_sliced() const { return is_time_sliced_; }
  [[nodiscard]] uint32_t least_share() const { return least_share_; }

  // For further links to the ranks of this host.
  [[nodiscard]] std::vector<std::shared_ptr<LocalTransport>> make_transports() const;

  [[nodiscard]] GroupState read_state() const;

  // By rank.
  [[nodiscard]] std::span<const Peer> collective_peers() const { return collective_peers_; }
  [[nodiscard]] std::span<const Peer> message_peers() const { return message_peers_; }

  // A launch's header, but for what depends on the call.
  [[nodiscard]] LaunchHeader collective_header() const;
  [[nodiscard]] LaunchHeader message_header() const;

  // These give each of the collectives' lanes a worker.
  [[nodiscard]] GridLimits collective_grid() const;
  [[nodiscard]] GridLimits message_grid() const {
    return {max_blocks_, settings_.tuning.cuda_lanes_per_block};
  }
  [[nodiscard]] uint32_t message_lanes_to(int peer) const { return message_lanes_[peer]; }

 private:
  struct Label;

  [[nodiscard]] LinkLayout collective_layout(uint32_t blocks) const;
  [[nodiscard]] LinkLayout message_layout(uint32_t blocks) const;
  [[nodiscard]] Label label_of(int rank) const;
  [[nodiscard]] size_t inbox_bytes(uint32_t blocks) const;
  [[nodiscard]] size_t messages_at(uint32_t blocks) const;
  void refresh();
  void add_peer(const Peer& peer, uint32_t its_blocks);

  int device_;
  Health& health_;
  const Hosts& hosts_;
  const Settings& settings_;
  GpuAffinity affinity_;
  uint32_t network_lanes_;  // Zero on one host.
  StagingShare share_;
  // The most blocks that every rank of this host has lanes for and can keep resident at once. Ranks
  // that are connected to all of those agree on it.
  uint32_t max_blocks_;
  uint32_t least_share_;
  bool is_time_sliced_ = false;
  std::string label_;
  cuda::Stream stream_;
  cuda::Pinned status_;
  cuda::DeviceBuffer counters_;
  cuda::DeviceBuffer state_;
  Connector connector_;
  std::unique_ptr<CudaRemotes> remotes_;
  std::vector<Peer> collective_peers_;
  std::vector<Peer> message_peers_;
  std::vector<uint32_t> message_lanes_;
};

}  // namespace mycoll
