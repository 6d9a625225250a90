#pragma once

#include <array>
#include <mutex>
#include <span>
#include <vector>

#include "base/settings.h"
#include "engine/cuda/device/sm_budget.h"
#include "engine/cuda/device/staging_share.h"
#include "engine/cuda/executor.h"
#include "engine/cuda/launch_builder.h"
#include "engine/cuda/multicast_slots.h"
#include "engine/cuda/proxy/remotes.h"
#include "engine/cuda/rank_label.h"
#include "engine/group_context.h"
#include "engine/link_layouts.h"
#include "net/local/connector.h"
#include "net/local/device_chunk.h"
#include "os/cuda_api.h"

namespace mycoll {

// The memory that a group's kernels work with: inboxes, counters and the status page. The device's
// context must be current for every call.
//
// The inbox for a rank of this host has the lanes for each LinkUse in turn. On one host, their
// number follows its owner's StagingShare, and ranks use those that they all have. Across hosts,
// ranks cannot all ask each other for their shares, so the number is fixed.
class CudaLinks {
 public:
  // `held` is the mutex that callers hold. It is unlocked while they wait for a peer.
  CudaLinks(int device, const Machine& machine, GroupContext& context, SmBudget& budget,
            std::mutex& held);

  [[nodiscard]] const Hosts& hosts() const { return hosts_; }
  // The links to other hosts. Null unless the group's kernels cross the network.
  [[nodiscard]] const CudaRemotes* remotes() const { return remotes_.get(); }

  // Makes the links to `peers` for `use`. Waits for those on this host, reporting a stall as one of
  // `awaited`; remote ones connect in the background. A failure aborts the group and throws a
  // Fault.
  void connect(const std::vector<int>& peers, LinkUse use, const AwaitedCall& awaited);
  // The policy for waiting for local peers on behalf of `awaited`, which lets other threads in.
  [[nodiscard]] WaitPolicy wait_policy(const AwaitedCall& awaited) const;
  // Whether kernels may name `peer`. For a remote one, the network connection may still be pending.
  [[nodiscard]] bool is_connected(int peer, LinkUse use) const {
    return peers(use)[peer].memory.inbox != nullptr;
  }
  // The name of the transport to `peer`. Empty until connected.
  [[nodiscard]] std::string_view transport_to(int peer) const;

  // Whether LinkProfile::may_code holds for some peer of `job`. Those of this host must be
  // connected.
  [[nodiscard]] bool has_coded_link_in(const Job& job) const;
  // Settles the lanes for collectives, and allocates their scratch memory and multicast slots. All
  // ranks of the host must call it once, when they are connected.
  void fit_to(const GroupTopology& topology, GroupContext& context, const AwaitedCall& awaited);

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

  [[nodiscard]] const RankLabel& label() const { return label_; }
  // New instances of the allowed transports within a host, best first, for making a Connector with
  // label().
  [[nodiscard]] std::vector<std::shared_ptr<LocalTransport>> make_transports() const;

  // Copies the GroupState from the device, without waiting for the group's kernels.
  [[nodiscard]] GroupState read_state() const;

  // The links for `use`, by rank.
  [[nodiscard]] std::span<const Peer> peers(LinkUse use) const { return set(use).peers; }
  // The header for a kernel that runs on the links for `use`, with the fields that depend on its
  // calls left zero. Valid for collectives after fit_to().
  [[nodiscard]] LaunchHeader header(LinkUse use) const;

  // The most blocks that a kernel gets.
  [[nodiscard]] uint32_t max_blocks() const { return max_blocks_; }
  // The most blocks that the job of `call` can use. A few fill PCIe, unless they also code.
  [[nodiscard]] uint32_t max_blocks_for(const Call& call, const Job& job) const;
  // JobHeader::writers for the job of `call`.
  [[nodiscard]] uint16_t writers_for(const Call& call, const Job& job) const;
  // Whether the kernels of the ranks that share this GPU can together take more than half of it.
  [[nodiscard]] bool fills_gpu() const {
    return 2 * max_blocks_ * ranks_on_gpu_ > label_.multiprocessors;
  }
  // Whether some rank of this host is reached through host memory.
  [[nodiscard]] bool uses_host_memory() const { return is_host_memory_slow_.has_value(); }
  // How many lanes for messages both this rank and `peer` have. Valid once connected.
  [[nodiscard]] uint32_t message_lanes_to(int peer) const {
    return local_links_[peer].message_lanes;
  }

 private:
  // The links for one LinkUse.
  struct LinkSet {
    LinkLayout layout;
    size_t first_counter;
    std::vector<Peer> peers;  // By rank.
  };

  // What depends on the rank at the other end.
  struct LocalLink {
    uint32_t message_lanes;
    bool crosses_pcie = false;
  };

  [[nodiscard]] const LinkSet& set(LinkUse use) const { return sets_.at(static_cast<size_t>(use)); }
  [[nodiscard]] LinkSet& set(LinkUse use) { return sets_.at(static_cast<size_t>(use)); }
  [[nodiscard]] size_t counter_bytes() const;
  [[nodiscard]] RankLabel label_of(int rank) const;
  // The size of an inbox whose owner's share is `blocks`, or of its lanes for the first `uses`.
  [[nodiscard]] size_t inbox_bytes(uint32_t blocks, size_t uses = kLinkUses.size()) const;
  [[nodiscard]] bool may_code_with(int peer) const;
  // Whether the job of `call` is bound by PCIe, and not by coding.
  [[nodiscard]] bool is_plain_over_pcie(const Call& call, const Job& job) const;
  void connect_remote(std::vector<int> peers, LinkUse use);
  // Adds the local peers that have connected since the last call, and adjusts the limits to them.
  void refresh();
  // The profile of the link to a rank of this host, which must be connected.
  LinkProfile profile_of(int local_peer);
  void add_local_peer(int rank, const RankLabel& label);
  void zero_scratch();

  int device_;
  Health& health_;
  SmBudget& budget_;
  std::mutex& held_;
  const Hosts& hosts_;
  const Settings& settings_;
  GpuAffinity affinity_;
  StagingShare share_;
  // The most blocks that every rank of this host has lanes for and can keep resident at once. Ranks
  // that are connected to all of those agree on it.
  uint32_t max_blocks_;
  uint32_t least_share_;
  uint32_t ranks_on_gpu_ = 1;
  bool is_time_sliced_ = false;
  bool has_stream_waits_ = true;
  std::optional<double> pcie_bandwidth_;  // Of the rings, if the group is_bound_by_pcie().
  RankLabel label_;
  cuda::Stream stream_;
  cuda::Pinned status_;
  cuda::DeviceBuffer counters_;
  cuda::DeviceBuffer state_;
  std::shared_ptr<DeviceChunk> scratch_;
  uint32_t scratch_slots_ = 0;
  std::unique_ptr<MulticastSlots> multicast_;  // Null unless the group suits_multicast().
  std::optional<bool> is_host_memory_slow_;    // Empty until a link through it has been timed.
  Connector connector_;
  std::unique_ptr<CudaRemotes> remotes_;
  std::array<LinkSet, kLinkUses.size()> sets_{};
  std::vector<LocalLink> local_links_;  // By rank. Remote ranks have the group's lanes.
};

}  // namespace mycoll
