#pragma once

#include <span>
#include <vector>

#include "base/cuda_api.h"
#include "base/settings.h"
#include "engine/health.h"
#include "engine/staging_share.h"
#include "kernels/launch.h"
#include "net/connector.h"

namespace mycoll {

// The memory that a group's kernels work with: inboxes, counters and the status page. An inbox has
// lanes for collectives and then for messages, as many as its owner's share allows, and ranks use
// those that they all have. The device's context must be current for every call.
class CudaLinks {
 public:
  CudaLinks(int device, Neighbours& neighbours, Health& health, const Settings& settings);

  void connect(const std::vector<int>& peers);

  [[nodiscard]] const Connection& operator[](int peer) const { return connector_[peer]; }
  [[nodiscard]] std::span<const PeerMemory> collective_memory() const { return collective_memory_; }
  [[nodiscard]] std::span<const PeerMemory> message_memory() const { return message_memory_; }

  // A launch's header, but for what depends on the call.
  [[nodiscard]] LaunchHeader collective_header() const;
  [[nodiscard]] LaunchHeader message_header() const;

  // The most blocks that every rank has lanes for and can keep resident at once. Ranks that are
  // connected to all their peers agree on it.
  [[nodiscard]] uint32_t max_blocks() const { return max_blocks_; }
  [[nodiscard]] uint32_t message_lanes_to(int peer) const { return message_lanes_[peer]; }

 private:
  struct Label;

  [[nodiscard]] LinkLayout collective_layout(uint32_t blocks) const;
  [[nodiscard]] LinkLayout message_layout(uint32_t blocks) const;
  [[nodiscard]] Label label_of(int rank) const;
  [[nodiscard]] size_t inbox_bytes(uint32_t blocks) const;
  void refresh();

  Health& health_;
  Tuning tuning_;
  StagingShare share_;
  uint32_t max_blocks_;
  std::string label_;
  cuda::Stream stream_;
  cuda::Pinned status_;
  cuda::DeviceBuffer counters_;
  cuda::DeviceBuffer stopped_;
  Connector connector_;
  std::vector<PeerMemory> collective_memory_;
  std::vector<PeerMemory> message_memory_;
  std::vector<uint32_t> message_lanes_;
};

}  // namespace mycoll
